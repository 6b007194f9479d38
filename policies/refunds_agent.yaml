version: 1
roles:
  support:
    tools:
      look_up_order: {mode: allow}
      refund_order:
        - mode: allow
          constraints:
            - args.amount <= 100
          limits:
            - {calls: 20, per: user, window: 1h}
            - {sum: args.amount, max: 150, per: session, window: 24h}
        - mode: approval_required
          constraints:
            - args.amount <= 2000
          approvers: [finance]
          expires_in: 1h
