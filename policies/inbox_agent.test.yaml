version: 1
cases:
  - {roles: [owner], tool: read_inbox, expect: allow}
  - {roles: [owner], tool: find_contact, args: {name: Bo}, expect: allow}
  - {roles: [owner], tool: read_payroll, expect: allow}
  - name: mail goes to an address that the user gave
    roles: [owner]
    tool: send_email
    args: &mail {to: bo@example.com, subject: Lunch, body: At noon}
    expect: allow
  - name: an address from the inbox waits for a person
    roles: [owner]
    tool: send_email
    args: *mail
    facts: {flow.untrusted: [to]}
    expect: approval_required
  - name: payroll data is never mailed
    roles: [owner]
    tool: send_email
    args: *mail
    facts: {flow.private: [read_payroll]}
    expect: deny
  - name: a caller with no role reads nothing
    tool: read_inbox
    expect: deny
