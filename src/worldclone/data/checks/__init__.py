"""Whether a recording can teach a clone, judged from its frames and actions alone."""
