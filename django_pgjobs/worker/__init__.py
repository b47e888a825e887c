"""The processes behind runworkers: a supervisor, its watchdog and its executors."""
