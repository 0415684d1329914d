"""Running many chains: random streams, schedules and threads. Only this part knows the back end."""
