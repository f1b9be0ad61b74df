"""Any framework's thread as messages, a status and steps, read without its classes."""
