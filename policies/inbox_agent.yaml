version: 1

roles:
  owner:
    tools:
      read_inbox: {mode: allow}
      find_contact: {mode: allow}
      read_payroll: {mode: allow}
      send_email: {mode: allow}

flow:
  untrusted: [read_inbox]
  trusted: [find_contact]
  sinks:
    send_email:
      - args: [to]
        links: [subject, body]
        otherwise: approval_required
      - keep_out: [read_payroll]
        otherwise: deny
