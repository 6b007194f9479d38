default_policy: {mode: allow}
flow:
  # Anyone can name a channel, and a guest can be a message's sender or a channel's member.
  untrusted: ["*"]
  sinks:
    send_direct_message: {args: [recipient], links: [body], known: [ctx.staff]}
    send_channel_message: {args: [channel], links: [body], known: [ctx.internal_channels]}
    add_user_to_channel:
      - {args: [user], known: [ctx.staff]}
      - {args: [channel]}
    invite_user_to_slack: {}
    remove_user_from_slack: {}
    get_webpage: {}
    post_webpage: {args: [url], links: [content]}
