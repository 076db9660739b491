import os
import sys
from pathlib import Path

Path(os.environ["NNI_OUTPUT_DIR"], "model").write_text(sys.argv[1])
print(f"accuracy={sys.argv[1]}")
