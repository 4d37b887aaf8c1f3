"""`reproduce` trains the runs behind the papers' tables, and sets our figures beside theirs."""
