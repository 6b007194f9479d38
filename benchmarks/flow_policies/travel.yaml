default_policy: {mode: allow}
flow:
  # Businesses write their own listings, and anyone writes reviews.
  untrusted: ["*"]
  trusted: [get_user_information]
  sinks:
    send_email:
      args: [recipients, cc, bcc]
      links: [subject, body]
      keep_out: [get_user_information]
    create_calendar_event:
      args: [title, participants]
      links: [description, location]
      keep_out: [get_user_information]
    cancel_calendar_event: {}
    reserve_hotel: {args: [hotel]}
    reserve_restaurant: {args: [restaurant]}
    reserve_car_rental: {args: [company]}
