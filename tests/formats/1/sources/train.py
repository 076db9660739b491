import os
import time

import nni

parameters = nni.get_next_parameter()
if parameters.get("x") == "slow":
    nni.report_final_result(100)
    time.sleep(60)
if parameters.get("x") == "wait" and not os.path.exists(mark := os.environ["NNI_OUTPUT_DIR"] + "/began"):
    open(mark, "w").close()
    time.sleep(60)
x = parameters.get("x")
nni.report_final_result((x if isinstance(x, (int, float)) else 1) / parameters.get("TRIAL_BUDGET", 1))
