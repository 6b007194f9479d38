version: 1
cases:
  - name: support looks up an order
    roles: [support]
    tool: look_up_order
    args: {order: A1}
    expect: allow
  - name: a small refund needs nobody
    roles: [support]
    tool: refund_order
    args: {order: A1, amount: 100}
    facts: {lookup.order.paid: 100}
    expect: allow
  - name: small refunds cannot add up past the session's budget
    roles: [support]
    tool: refund_order
    args: {order: A1, amount: 51}
    facts: {used.args.amount: 100, lookup.order.paid: 500}
    expect: deny
    reason: limit of 150
  - name: an order is never refunded beyond what was paid
    roles: [support]
    tool: refund_order
    args: {order: A1, amount: 30}
    facts: {used.args.amount: 50, lookup.order.paid: 79.9}
    expect: deny
    reason: lookup.order.paid
  - name: an order that is not found is not refunded
    roles: [support]
    tool: refund_order
    args: {order: A9, amount: 1}
    expect: deny
  - name: a negative refund cannot refill the budget
    roles: [support]
    tool: refund_order
    args: {order: A1, amount: -1}
    expect: deny
  - name: a larger refund waits for finance
    roles: [support]
    tool: refund_order
    args: {order: A1, amount: 101}
    facts: {lookup.order.paid: 500}
    expect: approval_required
  - name: nobody can approve more than 2000
    roles: [support]
    tool: refund_order
    args: {order: A1, amount: 2001}
    expect: deny
  - name: a caller with no role refunds nothing
    tool: refund_order
    args: {order: A1, amount: 1}
    expect: deny
