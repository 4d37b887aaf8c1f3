"""`reproduce`: the papers' tables, the runs behind them, and our figures beside theirs."""
