"""Why a task waits, in words, with the fix for each reason."""
