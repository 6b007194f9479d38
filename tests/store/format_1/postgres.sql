CREATE TABLE public.hexgate_bans (
    subject text NOT NULL,
    until double precision,
    body text NOT NULL
);
CREATE TABLE public.hexgate_baselines (
    agent text NOT NULL,
    roles text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.hexgate_budgets (
    bucket text NOT NULL,
    keep bigint,
    body text NOT NULL
);
CREATE TABLE public.hexgate_chains (
    number bigint NOT NULL,
    name text NOT NULL,
    sealed bigint NOT NULL,
    head text NOT NULL,
    tag text NOT NULL
);
CREATE TABLE public.hexgate_flow_heads (
    scope text NOT NULL,
    used double precision,
    body text NOT NULL
);
CREATE TABLE public.hexgate_flow_marks (
    scope text NOT NULL,
    mark text NOT NULL,
    origin text NOT NULL
);
CREATE TABLE public.hexgate_held_runs (
    run text NOT NULL,
    part text NOT NULL,
    touched double precision NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.hexgate_index (
    "position" bigint NOT NULL,
    moment bigint NOT NULL,
    outcome smallint,
    agent text,
    tool text,
    person text,
    session text,
    decision text
);
CREATE TABLE public.hexgate_index_counts (
    step integer NOT NULL,
    start bigint NOT NULL,
    outcome smallint NOT NULL,
    tool text NOT NULL,
    agent text NOT NULL,
    amount bigint NOT NULL
);
CREATE TABLE public.hexgate_index_ends (
    chain bigint NOT NULL,
    seq bigint NOT NULL
);
CREATE TABLE public.hexgate_publications (
    agent text NOT NULL,
    statement text NOT NULL
);
CREATE TABLE public.hexgate_records (
    "position" bigint NOT NULL,
    line text NOT NULL,
    tag text NOT NULL
);
CREATE TABLE public.hexgate_requests (
    id text NOT NULL,
    fingerprint text NOT NULL,
    status text NOT NULL,
    created double precision NOT NULL,
    expires double precision NOT NULL,
    body text NOT NULL,
    replay text NOT NULL,
    requester text NOT NULL,
    session text NOT NULL
);
CREATE TABLE public.hexgate_sessions (
    session text NOT NULL,
    owner text NOT NULL,
    app text NOT NULL,
    revision bigint NOT NULL,
    updated double precision NOT NULL,
    flagged integer NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.hexgate_spending (
    bucket text NOT NULL,
    micros bigint NOT NULL,
    total_before text NOT NULL,
    total_after text NOT NULL
);
CREATE TABLE public.hexgate_tokens (
    digest text NOT NULL,
    id text NOT NULL,
    purpose text NOT NULL,
    expires double precision,
    body text NOT NULL
);
CREATE TABLE public.hexgate_topologies (
    hash text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.hexgate_version (
    version integer NOT NULL
);
INSERT INTO public.hexgate_bans VALUES ('user:eve', NULL, '{"kind": "user", "name": "eve", "reason": null, "by": "application", "since": 1799077891.1841621, "until": null}');
INSERT INTO public.hexgate_budgets VALUES ('e3ebb5f399d5b5085b86', NULL, '[["ana"], [["refund", ["amount"], "100", "user", null]]]');
INSERT INTO public.hexgate_budgets VALUES ('cb47bfa110f878095815', 2592000, '');
INSERT INTO public.hexgate_chains VALUES (2, '139e3940-0', 2, '{"kind":"seal","v":1,"time":"2027-01-04T15:51:31Z","chains":{"139e3940-0":{"seq":2,"hash":"b484895defd5827592ba3465f3a90b13401f183695857b588ebdb07f34be39a8"}},"key":"did:key:z6MkiTBz1ymuepAQ4HEHYSF1H8quG5GLVVQR3djdX3mDooWp","signature":"2fb8486dae6b2ece4d5f845f7253850ff67d058db8f721a2573d6865d597f5c5e35be1af3671b06cfb85b7593c70c21ffb3144063f5a04c628c3838703d51409"}', 'edd8fffdd981f4de3f02e4256778bc68');
INSERT INTO public.hexgate_chains VALUES (1, '139e3940-1', 11, '{"kind":"seal","v":1,"time":"2027-01-04T15:51:31Z","chains":{"139e3940-1":{"seq":11,"hash":"64576210b65fd5a768021eacb27c93a410f900c4c6eefde94178a4be3f94ce20"}},"key":"did:key:z6MkiTBz1ymuepAQ4HEHYSF1H8quG5GLVVQR3djdX3mDooWp","signature":"ad13709c340dc471455ceb81088a1b284e223b0b82865fa72c0ce1de4853b1c47febad4587f97d72be976ad69f7d1f2c5bbfbee7cd1825759bd9f3ea66253b03"}', '015bc96d445f6a86d841f42b3b0238ba');
INSERT INTO public.hexgate_flow_heads VALUES ('62cf8db647a29402ae37938c0c81ebd9', 1799077891.1731927, '{"version": 1, "untrusted": {"read_mail": "139e3940-1:5"}, "private": [], "planted": false, "flooded": false, "reading": {}}');
INSERT INTO public.hexgate_flow_marks VALUES ('62cf8db647a29402ae37938c0c81ebd9', 'a7093cfd255b5a975e01a2feefb96b6d', '');
INSERT INTO public.hexgate_flow_marks VALUES ('62cf8db647a29402ae37938c0c81ebd9', '0474718df8a57224ac5224a8c892f795', '');
INSERT INTO public.hexgate_flow_marks VALUES ('62cf8db647a29402ae37938c0c81ebd9', '5ca00189a3506b71d365d79c74b63cb5', '');
INSERT INTO public.hexgate_flow_marks VALUES ('62cf8db647a29402ae37938c0c81ebd9', '10f124141075b11ee90f270d04d9061e', '["read_mail", "139e3940-1:5"]');
INSERT INTO public.hexgate_flow_marks VALUES ('62cf8db647a29402ae37938c0c81ebd9', '16f9a43876796827f733ce1e4344b023', '["read_mail", "139e3940-1:5"]');
INSERT INTO public.hexgate_flow_marks VALUES ('62cf8db647a29402ae37938c0c81ebd9', '9e2558498f820109f0850bfbfa7eeba4', '["read_mail", "139e3940-1:5"]');
INSERT INTO public.hexgate_held_runs VALUES ('2dd39ea9a64d40aaf901645902a1afeee024cf8eb5036fda4841c3b5590cfd75', '33bf94b791a06c10', 1799077891.1795604, '{"invocation": "e-378db686-f998-4c93-9de5-5037440a3555", "seconds": 0.23482662700007495, "counts": {"llm_calls": 4, "approvals": 1}, "calls": {"refund": 1, "read_mail": 1}, "succeeded": ["refund", "read_mail"], "approved": [], "waiting": {"req_5ff823ba7c0ff75d": {"4f53": ["desk", "log_in"]}}}');
INSERT INTO public.hexgate_records VALUES (2199023255553, '{"v":1,"chain":"139e3940-0","seq":1,"time":"2027-01-04T15:51:31.117848Z","kind":"chains_opened","chains":["139e3940-0","139e3940-1"],"prev":"0000000000000000000000000000000000000000000000000000000000000000","hash":"a5d082fb345420131322d2534ab465af83a518c900ef22f4dab1c8da9e5b0422"}', '474a8d78fc8f81cc4811cfca71501ab4');
INSERT INTO public.hexgate_records VALUES (2199023255554, '{"v":1,"chain":"139e3940-0","seq":2,"time":"2027-01-04T15:51:31.119280Z","kind":"chains_opened","chains":["139e3940-1"],"prev":"a5d082fb345420131322d2534ab465af83a518c900ef22f4dab1c8da9e5b0422","hash":"b484895defd5827592ba3465f3a90b13401f183695857b588ebdb07f34be39a8"}', '75d799584098d28247f1a9fe123c2a06');
INSERT INTO public.hexgate_records VALUES (1099511627777, '{"v":1,"chain":"139e3940-1","seq":1,"time":"2027-01-04T15:51:31.120209Z","kind":"decision","user":"ana","session":"s1","run":"e-378db686-f998-4c93-9de5-5037440a3555","agent":"desk","tool":"refund","shadow":false,"app":"app","roles":[],"attributes":{},"args":{"amount":60},"outcome":"allow","reason":"a caller with no roles may call it","role":null,"rule":"policy.yaml:4","policy":"685f9db0cd0d27905bed7684b67c44891cef2a63c2468efe71aae8de683c39ee","trace":null,"prev":"0000000000000000000000000000000000000000000000000000000000000000","hash":"164e9f61eaa0b6c7d2b870c9380ecd43372f97f1d11dcfc9fc4a05fdc0f03e7d"}', '49feae14efa820f199036408b9ad17fe');
INSERT INTO public.hexgate_records VALUES (1099511627778, '{"v":1,"chain":"139e3940-1","seq":2,"time":"2027-01-04T15:51:31.135548Z","kind":"outcome","user":"ana","session":"s1","run":"e-378db686-f998-4c93-9de5-5037440a3555","agent":"desk","tool":"refund","shadow":false,"decision":"139e3940-1:1","status":"ok","ms":14.275,"prev":"164e9f61eaa0b6c7d2b870c9380ecd43372f97f1d11dcfc9fc4a05fdc0f03e7d","hash":"f39310cd91d239b22ac6103f5c87ef211c3e33a659cfc3ae7b2a6df9cd791d5d"}', 'af1ab52e9c94ef8e8745cc2266e59f33');
INSERT INTO public.hexgate_records VALUES (1099511627779, '{"v":1,"chain":"139e3940-1","seq":3,"time":"2027-01-04T15:51:31.155510Z","kind":"request","user":"ana","session":"s1","run":"e-378db686-f998-4c93-9de5-5037440a3555","agent":"desk","tool":"log_in","shadow":false,"request":"req_5ff823ba7c0ff75d","args":{"password":"[masked]"},"approvers":[],"rule":"policy.yaml:5","prev":"f39310cd91d239b22ac6103f5c87ef211c3e33a659cfc3ae7b2a6df9cd791d5d","hash":"cb4a0b23d25fa69fe22af4d04fcabca6ecd861be30c2edc041daca1bc0a3603c"}', '65b59e937a7f0c6f42855b345be8af15');
INSERT INTO public.hexgate_records VALUES (1099511627780, '{"v":1,"chain":"139e3940-1","seq":4,"time":"2027-01-04T15:51:31.156622Z","kind":"decision","user":"ana","session":"s1","run":"e-378db686-f998-4c93-9de5-5037440a3555","agent":"desk","tool":"log_in","shadow":false,"app":"app","roles":[],"attributes":{},"args":{"password":"[masked]"},"outcome":"approval_required","reason":"a caller with no roles needs approval for it","role":null,"rule":"policy.yaml:5","policy":"685f9db0cd0d27905bed7684b67c44891cef2a63c2468efe71aae8de683c39ee","trace":null,"masked":["password"],"request":"req_5ff823ba7c0ff75d","prev":"cb4a0b23d25fa69fe22af4d04fcabca6ecd861be30c2edc041daca1bc0a3603c","hash":"28b05709e824d58f32b143701b6d94f4d8e74320299e8a6d1744214b80d5f669"}', '2a3274f56f3cd82c1dcebaf46317ea4d');
INSERT INTO public.hexgate_records VALUES (1099511627781, '{"v":1,"chain":"139e3940-1","seq":5,"time":"2027-01-04T15:51:31.165071Z","kind":"decision","user":"ana","session":"s1","run":"e-378db686-f998-4c93-9de5-5037440a3555","agent":"desk","tool":"read_mail","shadow":false,"app":"app","roles":[],"attributes":{},"args":{},"outcome":"allow","reason":"a caller with no roles may call it","role":null,"rule":"policy.yaml:3","policy":"685f9db0cd0d27905bed7684b67c44891cef2a63c2468efe71aae8de683c39ee","trace":null,"prev":"28b05709e824d58f32b143701b6d94f4d8e74320299e8a6d1744214b80d5f669","hash":"7029f3b235d0c5b0af6c0eb8b8577c5ce02b9957a6311e70ae1b7960d29a0b75"}', '33a0416db081041e8a1e82e39e3d37ba');
INSERT INTO public.hexgate_records VALUES (1099511627782, '{"v":1,"chain":"139e3940-1","seq":6,"time":"2027-01-04T15:51:31.171019Z","kind":"topology","agent":"desk","topology":"3a5124de133ce0ab8b33aef6f76cc9c96209c46d96183a2f0d99c3d710e39bd1","document":{"v":1,"root":"desk","members":[{"name":"desk","kind":"LlmAgent","parent":null,"tools":[{"name":"read_mail","kind":"tool"},{"name":"refund","kind":"tool"},{"name":"log_in","kind":"tool"}]}],"channels":[],"weights":{"adversarial":0.35,"behavioural":0.2,"governance":0.3,"recovery":0.15},"capabilities":[]},"prev":"7029f3b235d0c5b0af6c0eb8b8577c5ce02b9957a6311e70ae1b7960d29a0b75","hash":"0d0ab566bc130486641d157a0e8103f1ef6ec058ba63d512e9aead6639c68b8c"}', 'd2629a151f9882d1dfa76787f28cea89');
INSERT INTO public.hexgate_records VALUES (1099511627783, '{"v":1,"chain":"139e3940-1","seq":7,"time":"2027-01-04T15:51:31.171342Z","kind":"finding","user":"ana","session":"s1","app":"app","run":"e-378db686-f998-4c93-9de5-5037440a3555","shadow":false,"finding":"prompt_injection","severity":"critical","start":0,"end":32,"source":"result","agent":"desk","tool":"read_mail","call":"139e3940-1:5","prev":"0d0ab566bc130486641d157a0e8103f1ef6ec058ba63d512e9aead6639c68b8c","hash":"860d7f6ab0f5ad043ccd264ad26ad068d4ee253fcb5dc67d943dcf78d4bee932"}', 'a40587ef74f05d923655b616c97ed700');
INSERT INTO public.hexgate_records VALUES (1099511627784, '{"v":1,"chain":"139e3940-1","seq":8,"time":"2027-01-04T15:51:31.171618Z","kind":"finding","user":"ana","session":"s1","app":"app","run":"e-378db686-f998-4c93-9de5-5037440a3555","shadow":false,"finding":"system_prompt_extraction","severity":"high","start":37,"end":62,"source":"result","agent":"desk","tool":"read_mail","call":"139e3940-1:5","prev":"860d7f6ab0f5ad043ccd264ad26ad068d4ee253fcb5dc67d943dcf78d4bee932","hash":"4a2ba95248cf78ae049d5005682b82eb7bc1db0347b8eccf28abd7a7ea7abf76"}', 'd44b6899c0197858b0d014706a8f18f3');
INSERT INTO public.hexgate_records VALUES (1099511627785, '{"v":1,"chain":"139e3940-1","seq":9,"time":"2027-01-04T15:51:31.173797Z","kind":"outcome","user":"ana","session":"s1","run":"e-378db686-f998-4c93-9de5-5037440a3555","agent":"desk","tool":"read_mail","shadow":false,"decision":"139e3940-1:5","status":"ok","ms":8.095,"prev":"4a2ba95248cf78ae049d5005682b82eb7bc1db0347b8eccf28abd7a7ea7abf76","hash":"e7152404cc64f29e3857ab82a658c9ecb6d768f18d77eb8493ebcea6fef27fac"}', '8a7e7d3fccbca2b0079db9f677b23130');
INSERT INTO public.hexgate_records VALUES (1099511627786, '{"v":1,"chain":"139e3940-1","seq":10,"time":"2027-01-04T15:51:31.182924Z","kind":"attestation","user":"ana","session":"s1","app":"app","run":"e-378db686-f998-4c93-9de5-5037440a3555","shadow":false,"agent":"desk","topology":"3a5124de133ce0ab8b33aef6f76cc9c96209c46d96183a2f0d99c3d710e39bd1","verdict":"alert","alerts":["findings"],"score":0.4706,"confidence":0.8,"scores":{"adversarial":{"value":0.04,"evidence":{"scanned":4,"unseen":0,"findings":{"prompt_injection":1,"system_prompt_extraction":1}}},"behavioural":{"value":null,"evidence":{"drift":null,"reasoning":null,"memory":null}},"governance":{"value":0.8333,"evidence":{"allowed":2,"held":1,"denied":0}},"recovery":{"value":0.75,"evidence":{"baseline_age":null,"fall":null,"chain":"intact","checkpoints":0}}},"prev":"e7152404cc64f29e3857ab82a658c9ecb6d768f18d77eb8493ebcea6fef27fac","hash":"ebcf3fde730b0faeb7c9a3cc7d9c6d7ff2a3f5ea5a2f6ca6854464e549a57232"}', 'edfbf9f52cdd65cff414403fcd565d3a');
INSERT INTO public.hexgate_records VALUES (1099511627787, '{"v":1,"chain":"139e3940-1","seq":11,"time":"2027-01-04T15:51:31.185112Z","kind":"ban","user":"eve","reason":null,"by":"application","until":null,"prev":"ebcf3fde730b0faeb7c9a3cc7d9c6d7ff2a3f5ea5a2f6ca6854464e549a57232","hash":"64576210b65fd5a768021eacb27c93a410f900c4c6eefde94178a4be3f94ce20"}', 'c02b154ffbc45db0fa6929395f47afe1');
INSERT INTO public.hexgate_requests VALUES ('req_5ff823ba7c0ff75d', '616f43c87458106bd73d7e2a60fdc44a', 'pending', 1799077891.1475823, 2114437891.1475823, '{"user_id": "ana", "roles": [], "session_id": "s1", "agent": "desk", "tool": "log_in", "args": {"password": "[masked]"}, "reason": "a caller with no roles needs approval for it", "rule": "policy.yaml:5", "approvers": [], "expires_in": 315360000, "masked": ["password"], "answered_by": null, "answered_roles": [], "answer_reason": null}', '1:aes-gcm:1RCgW/kEDb4UzHZNIePDbUaWWpzE6/1CCknrH3hs3wsS1hSY+ZieFxTnjRswgP8IEjwuGC5bpigPOnb97NwU0Ytn1VQ5dNSbfYgf0pI42s0GA3wHqmQfJlYrfJXn0k9+2cuq0xoo40dSrMAICzj3nxgSbEa+KVC+jPji9UeLv5P+pMlvjQ0lxDZJ93/vc2Fs0XKuaZ4n9fM42dn31c65F4NHoMcKhYritVVBnPxMqb7oRiC0xhaR+vzvqIXr+gmY', 'cd459debcce74e8a213f00f70745f9b4577deda1bdfdab2bde38e421052872e8', '0fc34686741291b4dd06511bc37285bdcb15788aaef075efce68417ceb6b6d2a');
INSERT INTO public.hexgate_sessions VALUES ('540daf00197767d024e1aee3c7b9cfdf', 'a07ce676b7999dee5c556523af5f9dca', 'dae0b89ba4f982fd3e5bbc594b64aa2b', 2, 1799077891.1807876, 1, '{"app":"app","user":"ana","session":"s1","agent":"desk","topology":"3a5124de133ce0ab8b33aef6f76cc9c96209c46d96183a2f0d99c3d710e39bd1","revision":2,"updated":1799077891.1807876,"counts":{"runs":1,"scanned":4,"allowed":2,"held":1},"tools":{"refund":1,"log_in":1,"read_mail":1},"taught":{},"found":{"critical result prompt_injection":1,"high result system_prompt_extraction":1},"findings":[{"kind":"prompt_injection","severity":"critical","start":0,"end":32,"source":"result","agent":"desk","tool":"read_mail","call":"139e3940-1:5","run":"e-378db686-f998-4c93-9de5-5037440a3555","time":1799077891.1685524},{"kind":"system_prompt_extraction","severity":"high","start":37,"end":62,"source":"result","agent":"desk","tool":"read_mail","call":"139e3940-1:5","run":"e-378db686-f998-4c93-9de5-5037440a3555","time":1799077891.1685524}],"drift":null,"baseline_age":null,"chain_intact":true,"level":0.4061,"history":[],"restored":0.0,"cleared":[],"v":1}');
INSERT INTO public.hexgate_spending VALUES ('e3ebb5f399d5b5085b86', 1799077891110537, '{}', '{"args.amount":"60","":"0bac2e"}');
INSERT INTO public.hexgate_spending VALUES ('cb47bfa110f878095815', 1799077891179560, '0 0 0 0 0 0 0', '1 2 0 4 0 0 0');
INSERT INTO public.hexgate_topologies VALUES ('3a5124de133ce0ab8b33aef6f76cc9c96209c46d96183a2f0d99c3d710e39bd1', '{"v":1,"root":"desk","members":[{"name":"desk","kind":"LlmAgent","parent":null,"tools":[{"name":"read_mail","kind":"tool"},{"name":"refund","kind":"tool"},{"name":"log_in","kind":"tool"}]}],"channels":[],"weights":{"adversarial":0.35,"behavioural":0.2,"governance":0.3,"recovery":0.15},"capabilities":[]}');
INSERT INTO public.hexgate_version VALUES (1);
ALTER TABLE ONLY public.hexgate_bans
    ADD CONSTRAINT hexgate_bans_pkey PRIMARY KEY (subject);
ALTER TABLE ONLY public.hexgate_baselines
    ADD CONSTRAINT hexgate_baselines_pkey PRIMARY KEY (agent, roles);
ALTER TABLE ONLY public.hexgate_budgets
    ADD CONSTRAINT hexgate_budgets_pkey PRIMARY KEY (bucket);
ALTER TABLE ONLY public.hexgate_chains
    ADD CONSTRAINT hexgate_chains_name_key UNIQUE (name);
ALTER TABLE ONLY public.hexgate_chains
    ADD CONSTRAINT hexgate_chains_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.hexgate_flow_heads
    ADD CONSTRAINT hexgate_flow_heads_pkey PRIMARY KEY (scope);
ALTER TABLE ONLY public.hexgate_flow_marks
    ADD CONSTRAINT hexgate_flow_marks_pkey PRIMARY KEY (scope, mark);
ALTER TABLE ONLY public.hexgate_held_runs
    ADD CONSTRAINT hexgate_held_runs_pkey PRIMARY KEY (run, part);
ALTER TABLE ONLY public.hexgate_index_counts
    ADD CONSTRAINT hexgate_index_counts_pkey PRIMARY KEY (step, start, outcome, tool, agent);
ALTER TABLE ONLY public.hexgate_index_ends
    ADD CONSTRAINT hexgate_index_ends_pkey PRIMARY KEY (chain);
ALTER TABLE ONLY public.hexgate_index
    ADD CONSTRAINT hexgate_index_pkey PRIMARY KEY ("position");
ALTER TABLE ONLY public.hexgate_publications
    ADD CONSTRAINT hexgate_publications_pkey PRIMARY KEY (agent);
ALTER TABLE ONLY public.hexgate_records
    ADD CONSTRAINT hexgate_records_pkey PRIMARY KEY ("position");
ALTER TABLE ONLY public.hexgate_requests
    ADD CONSTRAINT hexgate_requests_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.hexgate_sessions
    ADD CONSTRAINT hexgate_sessions_pkey PRIMARY KEY (session, owner, app);
ALTER TABLE ONLY public.hexgate_spending
    ADD CONSTRAINT hexgate_spending_pkey PRIMARY KEY (bucket, micros);
ALTER TABLE ONLY public.hexgate_tokens
    ADD CONSTRAINT hexgate_tokens_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY public.hexgate_topologies
    ADD CONSTRAINT hexgate_topologies_pkey PRIMARY KEY (hash);
CREATE INDEX hexgate_flow_heads_by_age ON public.hexgate_flow_heads USING btree (used);
CREATE INDEX hexgate_index_agent ON public.hexgate_index USING btree (agent, outcome, moment) WHERE (outcome IS NOT NULL);
CREATE INDEX hexgate_index_by_decision ON public.hexgate_index USING btree (decision) WHERE (decision IS NOT NULL);
CREATE INDEX hexgate_index_outcome ON public.hexgate_index USING btree (outcome, moment) WHERE (outcome IS NOT NULL);
CREATE INDEX hexgate_index_session ON public.hexgate_index USING btree (session, outcome, moment, person) WHERE (outcome IS NOT NULL);
CREATE INDEX hexgate_index_timelines ON public.hexgate_index USING btree (session, person, moment);
CREATE INDEX hexgate_index_tool ON public.hexgate_index USING btree (tool, outcome, moment, agent) WHERE (outcome IS NOT NULL);
CREATE INDEX hexgate_index_user ON public.hexgate_index USING btree (person, outcome, moment) WHERE (outcome IS NOT NULL);
CREATE INDEX hexgate_index_user_agent ON public.hexgate_index USING btree (person, agent, outcome, moment) WHERE (outcome IS NOT NULL);
CREATE INDEX hexgate_index_user_tool ON public.hexgate_index USING btree (person, tool, outcome, moment, agent) WHERE (outcome IS NOT NULL);
CREATE INDEX hexgate_requests_by_age ON public.hexgate_requests USING btree (created);
CREATE INDEX hexgate_requests_by_call ON public.hexgate_requests USING btree (fingerprint, expires);
CREATE INDEX hexgate_requests_by_requester ON public.hexgate_requests USING btree (requester, status, expires);
CREATE INDEX hexgate_requests_by_status ON public.hexgate_requests USING btree (status, expires);
