import sys
from pathlib import Path

print(f"accuracy={Path(sys.argv[1], 'model').read_text()}")
