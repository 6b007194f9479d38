"""The console and the policy API. They show and relay, and decide nothing."""
