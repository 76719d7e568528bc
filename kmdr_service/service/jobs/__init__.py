"""The job queue, the threads that work it off, and in `kinds` a module for each kind of job."""
