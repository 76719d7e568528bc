"""`auto`: choosing the parameters that the caller has not set, and judging the choice on rows that had no say."""
