"""Pictures of results. Each function returns a matplotlib figure and touches no global state."""

from matchless.runtime.extras import require

require("matplotlib")
