"""The job queue, the threads that work it off, and a module for each kind of job."""
