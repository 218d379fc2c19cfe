"""Records in, tables and findings out. Everything here is a function of a trace.

Read in this order:

1. `messages` turns the records into one sequence of what each side sent.
2. `dialogue` groups those into inputs and replies, and `tracks` lays the audio out in time.
3. `matching` pairs inputs with replies and speech, into the turns that `turns` measures.
4. `conversation` holds all of that for one call.
5. `symptoms` finds there what the caller would complain of, and `findings` says why.
6. `tables` presents it as DataFrames. pandas loads only when one is first asked for.
"""

from livelab.analysis.tables import Analysis, grouped

__all__ = ["Analysis", "grouped"]
