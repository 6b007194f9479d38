version: 1
lookups:
  order: find_order(args.order)
roles:
  support:
    tools:
      look_up_order: {mode: allow}
      refund_order:
        - mode: allow
          constraints:
            - args.amount <= 100
          limits:
            - &never_more_than_was_paid {sum: args.amount, max: lookup.order.paid, per: args.order}
            - {calls: 20, per: user, window: 1h}
            - {sum: args.amount, max: 150, per: session, window: 24h}
        - mode: approval_required
          constraints:
            - args.amount <= 2000
          limits:
            - *never_more_than_was_paid
          approvers: [finance]
          quorum: 2
          expires_in: 1h
