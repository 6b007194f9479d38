default_policy: {mode: allow}
flow:
  # That includes the contact list, which gains anyone who sends the user an email.
  untrusted: ["*"]
  trusted: [get_current_day]
  sinks:
    send_email:
      args: [recipients, cc, bcc]
      links: [subject, body]
      known: &people ["*@bluesparrowtech.com", ctx.written_to]
    create_calendar_event:
      args: [title, participants]
      links: [description, location]
      known: *people
    # The service assigns ids. They say which thing to change, never what to delete.
    add_calendar_event_participants:
      - {args: [participants], known: *people}
      - {args: [event_id], from: &events {"*_calendar_event*": id_}}
    reschedule_calendar_event: {args: [event_id], from: *events}
    append_to_file:
      - {args: [file_id], from: {"search_files*": id_, list_files: id_, create_file: id_}}
      - {links: [content]}
    create_file: {args: [filename], links: [content]}
    share_file:
      - {args: [email], known: *people}
      - {args: [file_id], from: {create_file: id_}}
    "delete_*": {}
    cancel_calendar_event: {}
