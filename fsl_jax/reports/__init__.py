"""The papers' tables: their rows, the runs behind them, and our figures beside theirs."""
