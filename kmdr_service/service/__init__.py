"""Data sets, jobs and models as stored records, the job queue, and the resident models. Knows nothing of HTTP."""
