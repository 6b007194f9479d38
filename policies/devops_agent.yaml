version: 1

forbid:
  - tools: [scale_deployment]
    when: args.env == "prod" and args.replicas < 2
    reason: Production keeps at least two replicas.

roles:
  viewer:
    tools:
      read_logs: {mode: allow}

  operator:
    inherits: [viewer]
    consts:
      safe_envs: [dev, staging]
    tools:
      restart_service:
        mode: allow
        constraints: [args.env in consts.safe_envs]
      scale_deployment:
        - mode: allow
          constraints:
            - args.env in consts.safe_envs
            - args.replicas >= 0 and args.replicas <= 10
        - mode: approval_required
          approvers: [admin]
          expires_in: 15m
          constraints:
            - args.env in consts.safe_envs
            - args.replicas >= 0 and args.replicas <= 50

  admin:
    inherits: [operator]
    tools:
      restart_service: {mode: allow}
      scale_deployment:
        mode: allow
        constraints: [args.replicas >= 0 and args.replicas <= 200]
