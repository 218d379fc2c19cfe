"""Records in, tables and findings out. Everything here is a function of a trace.

Read in this order:

1. `tracks` lays the audio out in time, and `clips` places a script's speech there.
2. `messages` puts all else that each side sent in order, and `dialogue` groups that into inputs
   and replies.
3. `matching` pairs inputs with replies and speech, into the turns that `turns` measures.
4. `conversation` holds all of that for one call.
5. `symptoms` finds there what the caller would complain of, and `findings` says why.
6. `tables` presents it as DataFrames. pandas loads only when one is first asked for.
"""

from livelab.analysis.tables import Analysis, grouped

__all__ = ["Analysis", "grouped"]
