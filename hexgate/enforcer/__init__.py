"""The one pipeline that every call goes through, and the operations that people run on its state."""
