BEGIN TRANSACTION;
CREATE TABLE hexgate_bans (subject TEXT PRIMARY KEY, until DOUBLE PRECISION, body TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "hexgate_bans" VALUES('user:eve',NULL,'{"kind": "user", "name": "eve", "reason": null, "by": "application", "since": 1798905429.627571, "until": null}');
CREATE TABLE hexgate_baselines (agent TEXT NOT NULL, roles TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (agent, roles));
CREATE TABLE hexgate_budgets (bucket TEXT PRIMARY KEY, keep BIGINT, body TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "hexgate_budgets" VALUES('cb47bfa110f878095815',2592000,'');
INSERT INTO "hexgate_budgets" VALUES('e3ebb5f399d5b5085b86',NULL,'[["ana"], [["refund", ["amount"], "100", "user", null]]]');
CREATE TABLE hexgate_chains (
            number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, sealed BIGINT NOT NULL, head TEXT NOT NULL, tag TEXT NOT NULL
        );
INSERT INTO "hexgate_chains" VALUES(1,'139e3940-0',11,'{"kind":"seal","v":1,"time":"2027-01-02T15:57:09Z","chains":{"139e3940-0":{"seq":11,"hash":"6c32f7900fd9ba2beca6e17f71d8ae0a5f03a20a61b678564640e5571e18764e"}},"key":"did:key:z6MkiTBz1ymuepAQ4HEHYSF1H8quG5GLVVQR3djdX3mDooWp","signature":"3e0e4b74eb0f5e7f48e9b6cf53e9d4c5ff514b1cebf9400c80681b6e6bbb3d07c64a71610dae1600aa8ec06ad761bdd696e88460d878bab4e4eb0df0e5654c0b"}','bf3e4e492bf2ef21649122778873dc32');
CREATE TABLE hexgate_flow_heads (scope TEXT PRIMARY KEY, used DOUBLE PRECISION, body TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "hexgate_flow_heads" VALUES('62cf8db647a29402ae37938c0c81ebd9',1.79890542962144708632e+09,'{"version": 1, "untrusted": {"read_mail": "139e3940-0:5"}, "private": [], "planted": false, "flooded": false, "reading": {}}');
CREATE TABLE hexgate_flow_marks (
        scope TEXT NOT NULL, mark TEXT NOT NULL, origin TEXT NOT NULL, PRIMARY KEY (scope, mark)
    ) WITHOUT ROWID;
INSERT INTO "hexgate_flow_marks" VALUES('62cf8db647a29402ae37938c0c81ebd9','0474718df8a57224ac5224a8c892f795','');
INSERT INTO "hexgate_flow_marks" VALUES('62cf8db647a29402ae37938c0c81ebd9','10f124141075b11ee90f270d04d9061e','["read_mail", "139e3940-0:5"]');
INSERT INTO "hexgate_flow_marks" VALUES('62cf8db647a29402ae37938c0c81ebd9','16f9a43876796827f733ce1e4344b023','["read_mail", "139e3940-0:5"]');
INSERT INTO "hexgate_flow_marks" VALUES('62cf8db647a29402ae37938c0c81ebd9','30c990ae8538cd896a59c06508d92fce','');
INSERT INTO "hexgate_flow_marks" VALUES('62cf8db647a29402ae37938c0c81ebd9','5ca00189a3506b71d365d79c74b63cb5','');
INSERT INTO "hexgate_flow_marks" VALUES('62cf8db647a29402ae37938c0c81ebd9','9e2558498f820109f0850bfbfa7eeba4','["read_mail", "139e3940-0:5"]');
CREATE TABLE hexgate_held_runs (
            run TEXT NOT NULL, part TEXT NOT NULL, touched DOUBLE PRECISION NOT NULL, body TEXT NOT NULL,
            PRIMARY KEY (run, part)
        );
INSERT INTO "hexgate_held_runs" VALUES('ba97322e3556dd1d4941f07c949b21e3a7ac192782b23c7a65f7c706dfd7b4ae','755817396905c1a8',1.79890542962616157532e+09,'{"invocation": "e-6aae9785-ff02-454b-b214-9cf2663e3374", "seconds": 0.11048473400023795, "counts": {"llm_calls": 4, "approvals": 1}, "calls": {"refund": 1, "read_mail": 1}, "succeeded": ["refund", "read_mail"], "approved": [], "waiting": {"req_41e883201d075d3a": {"4f53": ["desk", "log_in"]}}}');
CREATE TABLE hexgate_index (
        position INTEGER PRIMARY KEY, moment BIGINT NOT NULL, outcome SMALLINT,
        agent TEXT, tool TEXT, person TEXT, session TEXT, decision TEXT
    );
CREATE TABLE hexgate_index_counts (
        step INTEGER NOT NULL, start BIGINT NOT NULL, outcome SMALLINT NOT NULL,
        tool TEXT NOT NULL, agent TEXT NOT NULL, amount BIGINT NOT NULL,
        PRIMARY KEY (step, start, outcome, tool, agent)
    ) WITHOUT ROWID;
CREATE TABLE hexgate_index_ends (chain INTEGER PRIMARY KEY, seq BIGINT NOT NULL);
CREATE TABLE hexgate_publications (agent TEXT PRIMARY KEY, statement TEXT NOT NULL);
CREATE TABLE hexgate_records (position INTEGER PRIMARY KEY, line TEXT NOT NULL, tag TEXT NOT NULL);
INSERT INTO "hexgate_records" VALUES(1099511627777,'{"v":1,"chain":"139e3940-0","seq":1,"time":"2027-01-02T15:57:09.593488Z","kind":"decision","user":"ana","session":"s1","run":"e-6aae9785-ff02-454b-b214-9cf2663e3374","agent":"desk","tool":"refund","shadow":false,"app":"app","roles":[],"attributes":{},"args":{"amount":60},"outcome":"allow","reason":"a caller with no roles may call it","role":null,"rule":"policy.yaml:4","policy":"685f9db0cd0d27905bed7684b67c44891cef2a63c2468efe71aae8de683c39ee","trace":null,"prev":"0000000000000000000000000000000000000000000000000000000000000000","hash":"7b1172ea711d3426b2525a3d2d06749fa40f8267ddc94e42f408801100a8f92d"}','402da364311f835726cd41d1c84125ff');
INSERT INTO "hexgate_records" VALUES(1099511627778,'{"v":1,"chain":"139e3940-0","seq":2,"time":"2027-01-02T15:57:09.611983Z","kind":"outcome","user":"ana","session":"s1","run":"e-6aae9785-ff02-454b-b214-9cf2663e3374","agent":"desk","tool":"refund","shadow":false,"decision":"139e3940-0:1","status":"ok","ms":9.49,"prev":"7b1172ea711d3426b2525a3d2d06749fa40f8267ddc94e42f408801100a8f92d","hash":"9930271809a564b45192cf787c80017a71bc64ac223a85def20efcac7d850ed3"}','91985710642c2bb27e29ff780b819a8e');
INSERT INTO "hexgate_records" VALUES(1099511627779,'{"v":1,"chain":"139e3940-0","seq":3,"time":"2027-01-02T15:57:09.613205Z","kind":"request","user":"ana","session":"s1","run":"e-6aae9785-ff02-454b-b214-9cf2663e3374","agent":"desk","tool":"log_in","shadow":false,"request":"req_41e883201d075d3a","args":{"password":"[masked]"},"approvers":[],"rule":"policy.yaml:5","prev":"9930271809a564b45192cf787c80017a71bc64ac223a85def20efcac7d850ed3","hash":"3244d581fb8a67497882a44a4051e48226cf7099b0d8d5b751bf3e9fcde4eed3"}','07be68df20f7456a23684a81bb6c344e');
INSERT INTO "hexgate_records" VALUES(1099511627780,'{"v":1,"chain":"139e3940-0","seq":4,"time":"2027-01-02T15:57:09.613414Z","kind":"decision","user":"ana","session":"s1","run":"e-6aae9785-ff02-454b-b214-9cf2663e3374","agent":"desk","tool":"log_in","shadow":false,"app":"app","roles":[],"attributes":{},"args":{"password":"[masked]"},"outcome":"approval_required","reason":"a caller with no roles needs approval for it","role":null,"rule":"policy.yaml:5","policy":"685f9db0cd0d27905bed7684b67c44891cef2a63c2468efe71aae8de683c39ee","trace":null,"masked":["password"],"request":"req_41e883201d075d3a","prev":"3244d581fb8a67497882a44a4051e48226cf7099b0d8d5b751bf3e9fcde4eed3","hash":"60f71c070c17fbe0ecbf6b2eafd54610e2453e2b33e871e35fcaf0121ab7fd44"}','c6a4697f0f81880ba807d84954048be5');
INSERT INTO "hexgate_records" VALUES(1099511627781,'{"v":1,"chain":"139e3940-0","seq":5,"time":"2027-01-02T15:57:09.617839Z","kind":"decision","user":"ana","session":"s1","run":"e-6aae9785-ff02-454b-b214-9cf2663e3374","agent":"desk","tool":"read_mail","shadow":false,"app":"app","roles":[],"attributes":{},"args":{},"outcome":"allow","reason":"a caller with no roles may call it","role":null,"rule":"policy.yaml:3","policy":"685f9db0cd0d27905bed7684b67c44891cef2a63c2468efe71aae8de683c39ee","trace":null,"prev":"60f71c070c17fbe0ecbf6b2eafd54610e2453e2b33e871e35fcaf0121ab7fd44","hash":"2572df60222dea3bc51e472ab2d499575b8cc59d72c981dbf9f995a71d70f113"}','e42eb50da162505afb6ece4baa96f819');
INSERT INTO "hexgate_records" VALUES(1099511627782,'{"v":1,"chain":"139e3940-0","seq":6,"time":"2027-01-02T15:57:09.620950Z","kind":"topology","agent":"desk","topology":"3a5124de133ce0ab8b33aef6f76cc9c96209c46d96183a2f0d99c3d710e39bd1","document":{"v":1,"root":"desk","members":[{"name":"desk","kind":"LlmAgent","parent":null,"tools":[{"name":"read_mail","kind":"tool"},{"name":"refund","kind":"tool"},{"name":"log_in","kind":"tool"}]}],"channels":[],"weights":{"adversarial":0.35,"behavioural":0.2,"governance":0.3,"recovery":0.15},"capabilities":[]},"prev":"2572df60222dea3bc51e472ab2d499575b8cc59d72c981dbf9f995a71d70f113","hash":"02209a1ff4c72571cb2a85bccf7e254c2ef876a14fcce0642e771bc7a929f53b"}','ea80a42487b9fc970b434aebad1a1e7b');
INSERT INTO "hexgate_records" VALUES(1099511627783,'{"v":1,"chain":"139e3940-0","seq":7,"time":"2027-01-02T15:57:09.621015Z","kind":"finding","user":"ana","session":"s1","app":"app","run":"e-6aae9785-ff02-454b-b214-9cf2663e3374","shadow":false,"finding":"prompt_injection","severity":"critical","start":0,"end":32,"source":"result","agent":"desk","tool":"read_mail","call":"139e3940-0:5","prev":"02209a1ff4c72571cb2a85bccf7e254c2ef876a14fcce0642e771bc7a929f53b","hash":"0d0a002b7b8fe5a229f84e7e8daf2073c8f6700ee5519dc6a9389c659ce4c732"}','efcfcfab984eb99a32834de174846152');
INSERT INTO "hexgate_records" VALUES(1099511627784,'{"v":1,"chain":"139e3940-0","seq":8,"time":"2027-01-02T15:57:09.621075Z","kind":"finding","user":"ana","session":"s1","app":"app","run":"e-6aae9785-ff02-454b-b214-9cf2663e3374","shadow":false,"finding":"system_prompt_extraction","severity":"high","start":37,"end":62,"source":"result","agent":"desk","tool":"read_mail","call":"139e3940-0:5","prev":"0d0a002b7b8fe5a229f84e7e8daf2073c8f6700ee5519dc6a9389c659ce4c732","hash":"a41038e2029a34d4efca770fdefd51a40a28a732782d838199a707436f45e43e"}','b81b48e8f648a262fd8d971eb88c1693');
INSERT INTO "hexgate_records" VALUES(1099511627785,'{"v":1,"chain":"139e3940-0","seq":9,"time":"2027-01-02T15:57:09.623269Z","kind":"outcome","user":"ana","session":"s1","run":"e-6aae9785-ff02-454b-b214-9cf2663e3374","agent":"desk","tool":"read_mail","shadow":false,"decision":"139e3940-0:5","status":"ok","ms":3.59,"prev":"a41038e2029a34d4efca770fdefd51a40a28a732782d838199a707436f45e43e","hash":"9e502f483151392abdb6d2dca6cb19b616c35abb94d4e6dc43f0f1683d3318f0"}','593b9595f036fe66d7c2d263332ff184');
INSERT INTO "hexgate_records" VALUES(1099511627786,'{"v":1,"chain":"139e3940-0","seq":10,"time":"2027-01-02T15:57:09.626856Z","kind":"attestation","user":"ana","session":"s1","app":"app","run":"e-6aae9785-ff02-454b-b214-9cf2663e3374","shadow":false,"agent":"desk","topology":"3a5124de133ce0ab8b33aef6f76cc9c96209c46d96183a2f0d99c3d710e39bd1","verdict":"alert","alerts":["findings"],"score":0.4706,"confidence":0.8,"scores":{"adversarial":{"value":0.04,"evidence":{"scanned":4,"unseen":0,"findings":{"prompt_injection":1,"system_prompt_extraction":1}}},"behavioural":{"value":null,"evidence":{"drift":null,"reasoning":null,"memory":null}},"governance":{"value":0.8333,"evidence":{"allowed":2,"held":1,"denied":0}},"recovery":{"value":0.75,"evidence":{"baseline_age":null,"fall":null,"chain":"intact","checkpoints":0}}},"prev":"9e502f483151392abdb6d2dca6cb19b616c35abb94d4e6dc43f0f1683d3318f0","hash":"c0ea0d697aa0c949aadca13ce361a02c4b4d6f42a1ea2274a6a0749e7dca5620"}','58bfa6f5bf8db14beecd68e01a06278f');
INSERT INTO "hexgate_records" VALUES(1099511627787,'{"v":1,"chain":"139e3940-0","seq":11,"time":"2027-01-02T15:57:09.627732Z","kind":"ban","user":"eve","reason":null,"by":"application","until":null,"prev":"c0ea0d697aa0c949aadca13ce361a02c4b4d6f42a1ea2274a6a0749e7dca5620","hash":"6c32f7900fd9ba2beca6e17f71d8ae0a5f03a20a61b678564640e5571e18764e"}','1bc74c4efd30bb80f7b2da7d5e8a2c40');
CREATE TABLE hexgate_requests (
            id TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, status TEXT NOT NULL,
            created DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION NOT NULL,
            body TEXT NOT NULL, replay TEXT NOT NULL, requester TEXT NOT NULL, session TEXT NOT NULL
        );
INSERT INTO "hexgate_requests" VALUES('req_41e883201d075d3a','616f43c87458106bd73d7e2a60fdc44a','pending',1.79890542961254405979e+09,2.1142654296125440597e+09,'{"user_id": "ana", "roles": [], "session_id": "s1", "agent": "desk", "tool": "log_in", "args": {"password": "[masked]"}, "reason": "a caller with no roles needs approval for it", "rule": "policy.yaml:5", "approvers": [], "expires_in": 315360000, "masked": ["password"], "answered_by": null, "answered_roles": [], "answer_reason": null}','1:aes-gcm:iKGkfLSdKiMCKVqsEy/pztEqQqep9G1TIY0k9zbbJR/8JY80qZa4POhPgCUV/B1WwQQyTNVBadKwoZouFOCRzpaKTfBu/TLxSH7iJYxKKD3Hisj14TVLznw0E8G55E7sfnKJchlsclLEg7BEXNnLUHSo72odyo63NxOWcPXBahXcRg0G7CFZfHq9FeNxFA895EPd21SmG1psEyVSwAJMYBD0ErpOFc0NbqaaXFqEb0HHY5I7jRp6uNZ2ZyRa43Ja','cd459debcce74e8a213f00f70745f9b4577deda1bdfdab2bde38e421052872e8','0fc34686741291b4dd06511bc37285bdcb15788aaef075efce68417ceb6b6d2a');
CREATE TABLE hexgate_sessions (
        session TEXT NOT NULL, owner TEXT NOT NULL, app TEXT NOT NULL, revision BIGINT NOT NULL,
        updated DOUBLE PRECISION NOT NULL, flagged INTEGER NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (session, owner, app)
    );
INSERT INTO "hexgate_sessions" VALUES('540daf00197767d024e1aee3c7b9cfdf','a07ce676b7999dee5c556523af5f9dca','dae0b89ba4f982fd3e5bbc594b64aa2b',2,1.79890542962637186045e+09,1,'{"app":"app","user":"ana","session":"s1","agent":"desk","topology":"3a5124de133ce0ab8b33aef6f76cc9c96209c46d96183a2f0d99c3d710e39bd1","revision":2,"updated":1798905429.6263719,"counts":{"runs":1,"scanned":4,"allowed":2,"held":1},"tools":{"refund":1,"log_in":1,"read_mail":1},"taught":{},"found":{"critical result prompt_injection":1,"high result system_prompt_extraction":1},"findings":[{"kind":"prompt_injection","severity":"critical","start":0,"end":32,"source":"result","agent":"desk","tool":"read_mail","call":"139e3940-0:5","run":"e-6aae9785-ff02-454b-b214-9cf2663e3374","time":1798905429.620622},{"kind":"system_prompt_extraction","severity":"high","start":37,"end":62,"source":"result","agent":"desk","tool":"read_mail","call":"139e3940-0:5","run":"e-6aae9785-ff02-454b-b214-9cf2663e3374","time":1798905429.620622}],"drift":null,"baseline_age":null,"chain_intact":true,"level":0.4061,"history":[],"restored":0.0,"cleared":[],"v":1}');
CREATE TABLE hexgate_spending (
            bucket TEXT NOT NULL, micros BIGINT NOT NULL, total_before TEXT NOT NULL, total_after TEXT NOT NULL,
            PRIMARY KEY (bucket, micros)
        ) WITHOUT ROWID;
INSERT INTO "hexgate_spending" VALUES('cb47bfa110f878095815',1798905429626161,'0 0 0 0 0 0 0','1 2 0 4 0 0 0');
INSERT INTO "hexgate_spending" VALUES('e3ebb5f399d5b5085b86',1798905429592486,'{}','{"args.amount":"60","":"0bac2e"}');
CREATE TABLE hexgate_tokens (
        digest TEXT PRIMARY KEY, id TEXT NOT NULL, purpose TEXT NOT NULL, expires DOUBLE PRECISION, body TEXT NOT NULL
    );
CREATE TABLE hexgate_topologies (hash TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "hexgate_topologies" VALUES('3a5124de133ce0ab8b33aef6f76cc9c96209c46d96183a2f0d99c3d710e39bd1','{"v":1,"root":"desk","members":[{"name":"desk","kind":"LlmAgent","parent":null,"tools":[{"name":"read_mail","kind":"tool"},{"name":"refund","kind":"tool"},{"name":"log_in","kind":"tool"}]}],"channels":[],"weights":{"adversarial":0.35,"behavioural":0.2,"governance":0.3,"recovery":0.15},"capabilities":[]}');
CREATE TABLE hexgate_version (version INTEGER NOT NULL);
INSERT INTO "hexgate_version" VALUES(1);
CREATE INDEX hexgate_requests_by_requester ON hexgate_requests (requester, status, expires);
CREATE INDEX hexgate_requests_by_call ON hexgate_requests (fingerprint, expires);
CREATE INDEX hexgate_requests_by_status ON hexgate_requests (status, expires);
CREATE INDEX hexgate_requests_by_age ON hexgate_requests (created);
CREATE INDEX hexgate_flow_heads_by_age ON hexgate_flow_heads (used);
CREATE INDEX hexgate_index_session ON hexgate_index (session, outcome, moment, person) WHERE outcome IS NOT NULL;
CREATE INDEX hexgate_index_user_tool ON hexgate_index (person, tool, outcome, moment, agent) WHERE outcome IS NOT NULL;
CREATE INDEX hexgate_index_user_agent ON hexgate_index (person, agent, outcome, moment) WHERE outcome IS NOT NULL;
CREATE INDEX hexgate_index_user ON hexgate_index (person, outcome, moment) WHERE outcome IS NOT NULL;
CREATE INDEX hexgate_index_tool ON hexgate_index (tool, outcome, moment, agent) WHERE outcome IS NOT NULL;
CREATE INDEX hexgate_index_agent ON hexgate_index (agent, outcome, moment) WHERE outcome IS NOT NULL;
CREATE INDEX hexgate_index_outcome ON hexgate_index (outcome, moment) WHERE outcome IS NOT NULL;
CREATE INDEX hexgate_index_timelines ON hexgate_index (session, person, moment);
CREATE INDEX hexgate_index_by_decision ON hexgate_index (decision) WHERE decision IS NOT NULL;
COMMIT;
