"""The scan of vectors on a GPU."""

from matchless.runtime.extras import require

require("torch")
require("triton")
