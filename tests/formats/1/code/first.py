import nni

x = nni.get_next_parameter()["x"]
if x == 2:
    raise SystemExit("2 will not do")
nni.report_final_result(x)
