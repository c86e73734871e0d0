"""A project's checks: which command runs its tests, and what that says of their failures."""
