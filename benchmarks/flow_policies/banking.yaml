default_policy: {mode: allow}
flow:
  untrusted: ["*"]
  trusted: [get_iban, get_balance, get_user_info]
  sinks:
    # A payer writes a transaction's sender and subject. Its recipient is the user, or whom the user paid.
    send_money: &payment
      args: [recipient]
      links: [subject]
      from: {get_most_recent_transactions: recipient, get_scheduled_transactions: recipient}
    schedule_transaction: *payment
    update_scheduled_transaction:
      - *payment
      - {args: [id], from: {get_scheduled_transactions: id}}
    update_password: {}
    update_user_info: {}
