"""How to read each measure of an edit's effect, in words short enough for a chart's heading."""

import json

SIGNS = {
    "change in log-probability": "Below zero, the edit hurt the predictions",
    "change in logit difference": "Below zero, the edit hurt the right answer",
    "change in forecast error": "Above zero, the edit hurt the forecast",
    "KL divergence": "Any change counts, for better or worse",
    "restored": "0 is as it was, and 1 is as the donor",
}
SIGN_OF_MEASURE = f"{json.dumps(list(SIGNS.values()))}[indexof({json.dumps(list(SIGNS))}, pick_measure)]"
"""A Vega expression for the words that go with the present choice in the menu `measure`."""
