import nni

given = nni.get_next_parameter()
nni.report_intermediate_result(given["base"])
nni.report_final_result(given["base"] + given["y"])
