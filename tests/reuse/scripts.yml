# Each script runs with x = 1, 2 and so on, after a line that defines `x` and `report`.
#   scores, codes, logs, files: what each trial gives. The defaults are none, 0, nothing and none. In a log, ... is any text.
#   modules, installed: the user's other files, and libraries.
#   imports, process: what the runner says in that mode. Without it, the runner is silent and keeps its interpreter.
#   loads: what a cached function has added to $SHARED/loads with `process`.

# --- How a script starts and ends

arguments and the main module:
  command: ./train.py --lr 0.1
  script: |
    import argparse, os, sys
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float)
    print(sys.argv[0], parser.parse_args().lr, os.path.basename(__file__), __builtins__.__name__, type(__loader__).__name__)
    sys.argv += ["--unknown"]
    print(repr(sys.stdin.read()))
  logs: ["./train.py 0.1 train.py builtins SourceFileLoader\n''\n", "./train.py 0.1 train.py builtins SourceFileLoader\n''\n"]

exit with a text:
  script: |
    import sys
    sys.exit(["", "no data", 256 + 3][x - 1])
  codes: [1, 1, 3]
  logs: ["\n", "no data\n", ""]

the exit builtin, which closes the input:
  script: |
    import sys
    report(len(sys.stdin.read()) + x)
    exit()
  scores: [1, 2]

os._exit:
  script: |
    import atexit, os
    atexit.register(print, "never")
    report(x)
    os._exit(3 - x)
  scores: [1, 2, 3]
  codes: [2, 1, 0]

KeyboardInterrupt:
  script: |
    if x == 2:
        raise KeyboardInterrupt
  codes: [0, -2]
  logs: ["", "Traceback...KeyboardInterrupt\n"]

a traceback through imports:
  modules: {model.py: "import nni\nif nni.get_current_parameter('x') == 2:\n    import broken\n"}
  installed: {broken.py: "raise ValueError('no driver')\n"}
  script: |
    import model
  codes: [0, 1]
  logs: ["", "Traceback...train.py...model.py...broken.py...ValueError: no driver\n"]

a hook for exceptions:
  script: |
    import sys
    if x == 1:
        sys.excepthook = lambda *_: print("hidden")
    else:
        1 / 0
  codes: [0, 1]
  logs: ["", "Traceback...ZeroDivisionError: division by zero\n"]

a file with the name of a standard module:
  command: src/fit.py
  modules: {src/fit.py: "import ast\nprint(ast.WHOSE)\n", src/ast.py: "WHOSE = 'mine'\n"}
  script: ""
  logs: ["mine\n", "mine\n"]
  imports: ast.py has the name
  process: ast.py has the name

atexit:
  script: |
    import atexit
    atexit.register(print, "last")
    atexit.register(lambda: report(x))
    atexit.unregister(atexit.register(lambda: print("withdrawn")))
    atexit.register(print, "first")
  scores: [1, 2]
  logs: ["first\nlast\n", "first\nlast\n"]

weakref.finalize:
  script: |
    import json, weakref
    weakref.finalize(json, print, "finalized", x)
  logs: ["finalized 1\n", "finalized 2\n"]

__del__ in a cycle:
  script: |
    import os
    NAME = "summary"
    class Tracker:
        def __init__(self):
            self.me, self.file = self, open(os.environ["NNI_OUTPUT_DIR"] + "/log", "w")
        def __del__(self):
            print(NAME, x)
    tracker = Tracker()
  logs: ["summary 1\n", "summary 2\n"]
  files: [{log: ""}, {log: ""}]

a library's exit handler that ends a run:
  installed:
    tracking.py: |
      import atexit
      runs = []
      atexit.register(lambda: [print("ended", run) for run in runs])
  script: |
    import tracking
    tracking.runs.append(x)
  logs: ["ended 1\n", "ended 2\n"]
  process: leaves work for the exit handler of tracking

a library's temporary folder:
  installed: {jit.py: "import tempfile\nfolder = tempfile.TemporaryDirectory()\n"}
  script: |
    import jit, os
    report(int(os.path.isdir(jit.folder.name)))
  scores: [1, 1]

# --- Output

C's printf:
  env: {PYTHONUNBUFFERED: ""}
  script: |
    import ctypes
    ctypes.CDLL(None).printf(b"from C %d\n", x)
    print("from Python")
  logs: ["from Python\nfrom C 1\n", "from Python\nfrom C 2\n"]

a file that C leaves open:
  script: |
    import ctypes, os
    c = ctypes.CDLL(None)
    c.fopen.restype = ctypes.c_void_p
    c.fputs(b"weights", ctypes.c_void_p(c.fopen(os.environb[b"NNI_OUTPUT_DIR"] + b"/model", b"w")))
    report(x)
  scores: [1, 2]
  files: [{model: weights}, {model: weights}]
  process: leaves a file or a socket open

an import that prints:
  env: {PYTHONUNBUFFERED: ""}
  installed: {banner.py: "import sys\nprint('banner')\nprint('no GPU', file=sys.stderr, flush=True)\n"}
  script: |
    import banner, sys
    print("warning", file=sys.stderr, flush=True)
    print("training")
  logs: ["no GPU\nwarning\nbanner\ntraining\n", "no GPU\nwarning\nbanner\ntraining\n"]

a late import that prints:
  installed: {banner.py: "print('banner')\n"}
  script: |
    print("start")
    import banner
  logs: ["start\nbanner\n", "start\nbanner\n"]
  process: imports banner, which prints

an import whose warning is filtered:
  installed: {old.py: "import warnings\nwarnings.warn('old', FutureWarning)\n"}
  script: |
    import warnings
    warnings.filterwarnings("ignore", category=FutureWarning)
    import old
  logs: ["", ""]

a tee:
  script: |
    import os, sys
    class Tee:
        def __init__(self):
            self.terminal, self.file = sys.stdout, open(os.environ["NNI_OUTPUT_DIR"] + "/copy", "w")
        def write(self, text):
            self.terminal.write(text), self.file.write(text)
        def flush(self):
            pass
    sys.stdout = Tee()
    print(x)
  logs: ["1\n", "2\n"]
  files: [{copy: "1\n"}, {copy: "2\n"}]

output that is silenced or reconfigured:
  script: |
    import os, sys
    print(x, sys.stdout.errors != "replace")
    sys.stdout.reconfigure(errors="replace")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    print("silenced")
  logs: ["1 True\n", "2 True\n"]

output that is wrapped anew:
  script: |
    import io, sys
    sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8")
    print(x)
  logs: ["1\n", "2\n"]
  process: closes its standard output

a progress bar:
  script: |
    import threading
    from tqdm import tqdm
    threads = threading.active_count()
    report(threads + sum(tqdm(range(x), bar_format="{total}", leave=False)))
  scores: [1, 2]
  logs: ["...1...", "...2..."]

# --- Files

a gzip file in another module:
  modules: {rows.py: "import gzip\ndef begin(path):\n    global out\n    out = gzip.open(path, 'wt')\n"}
  script: |
    import os, rows
    rows.begin(os.environ["NNI_OUTPUT_DIR"] + "/rows.gz")
    rows.out.write(f"row {x}")
    report(x)
  scores: [1, 2]
  files: [{rows.gz: row 1}, {rows.gz: row 2}]

a zip file in a cycle:
  script: |
    import os, zipfile
    class Saver:
        def __init__(self):
            self.archive, self.callback = zipfile.ZipFile(os.environ["NNI_OUTPUT_DIR"] + "/model.zip", "w"), self.save
        def save(self):
            self.archive.writestr("weights", str(x))
    saver = Saver()
    saver.save()
    report(x)
  scores: [1, 2]
  files: [{model.zip: "1"}, {model.zip: "2"}]

a file that a library holds:
  installed: {writer.py: "files = {}\n"}
  script: |
    import gzip, os, writer
    writer.files.setdefault("events", gzip.open(os.environ["NNI_OUTPUT_DIR"] + "/events.gz", "wt")).write(str(x))
    report(x)
  scores: [1, 2]
  files: [{events.gz: "1"}, {events.gz: "2"}]

a file in a class that typing remembers:
  script: |
    import csv, os, typing
    class Row:
        def save(self):
            table.writerow([x])
    Rows = typing.List[Row]
    table = csv.writer(open(os.environ["NNI_OUTPUT_DIR"] + "/rows.csv", "w"))
    Row().save()
    report(x)
  scores: [1, 2]
  files: [{rows.csv: "1\n"}, {rows.csv: "2\n"}]

temporary files:
  script: |
    import os, tempfile
    tempfile.tempdir = os.environ["NNI_OUTPUT_DIR"] if x == 1 else tempfile.tempdir
    folder, file = tempfile.TemporaryDirectory(), tempfile.NamedTemporaryFile()
    os.chdir(folder.name)
    report(int("output" in folder.name))
  scores: [1, 0]

sqlite with an open transaction:
  script: |
    import os, sqlite3
    database = sqlite3.connect(os.environ["NNI_OUTPUT_DIR"] + "/runs.db")
    database.execute("create table runs (x)")
    database.execute("insert into runs values (?)", [x])
    database.commit()
    database.execute("insert into runs values (0)")
    report(x)
  scores: [1, 2]
  files: [{runs.db: "[(1,)]"}, {runs.db: "[(2,)]"}]

a lock that is never released:
  script: |
    import fcntl, os
    fcntl.flock(os.open(os.environ["SHARED"] + "/lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
    report(x)
  scores: [1, 2]
  process: leaves a file or a socket open

# --- Logging and warnings

dictConfig:
  script: |
    import logging.config
    handlers = {"console": {"class": "logging.StreamHandler"}}
    logging.config.dictConfig({"version": 1, "handlers": handlers, "root": {"level": "INFO", "handlers": ["console"]}})
    logging.getLogger("fit").info("epoch %d", x)
  logs: ["epoch 1\n", "epoch 2\n"]

log levels:
  installed: {trainer.py: "import logging\nlog = logging.getLogger('trainer')\nlog.addHandler(logging.StreamHandler())\n"}
  script: |
    import logging, trainer
    if x == 1:
        trainer.log.setLevel("DEBUG")
    trainer.log.debug("detail")
    trainer.log.warning("done")
    logging.disable()
  logs: ["detail\ndone\n", "done\n"]

a log handler with a buffer:
  script: |
    import logging.handlers, os
    target = logging.FileHandler(os.environ["NNI_OUTPUT_DIR"] + "/fit.log")
    logging.basicConfig(handlers=[logging.handlers.MemoryHandler(100, target=target)])
    logging.warning("epoch %d", x)
    report(x)
  scores: [1, 2]
  files: [{fit.log: "epoch 1\n"}, {fit.log: "epoch 2\n"}]

a warning that shows once:
  installed: {solver.py: "import warnings\ndef fit():\n    warnings.warn('no convergence')\n"}
  script: |
    import solver, warnings
    solver.fit(), solver.fit()
    if x == 2:
        warnings.simplefilter("error")
  logs: ["...no convergence...", "...no convergence...", "...no convergence..."]

# --- Threads, signals and processes

a watchdog:
  script: |
    import _thread, threading
    report(threading.active_count())
    timer = threading.Timer(600, _thread.interrupt_main)
    timer.daemon = True
    timer.start()
  scores: [1, 1, 1, 1]
  process: the script leaves a thread running. Trials use imports

a thread that saves after the last line:
  script: |
    import threading
    threading.Thread(target=lambda: (threading.main_thread().join(), report(x))).start()
  scores: [1, 2]
  process: leaves a thread running

a pool of threads, and their names:
  script: |
    import threading
    from concurrent.futures import ThreadPoolExecutor
    with ThreadPoolExecutor(1) as pool:
        print(pool.submit(lambda: threading.current_thread().name).result(), threading.Thread().name)
  logs: ["ThreadPoolExecutor-0_0 Thread-1\n", "ThreadPoolExecutor-0_0 Thread-1\n"]

signals and timers:
  script: |
    import signal
    print(signal.getsignal(signal.SIGHUP) == signal.SIG_IGN, signal.getsignal(signal.SIGPIPE) == signal.SIG_IGN)
    print(signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]), signal.setitimer(signal.ITIMER_PROF, 600), signal.alarm(600))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
  logs: ["False True\nset() (0.0, 0.0) 0\n", "False True\nset() (0.0, 0.0) 0\n"]

a pool of processes:
  script: |
    import multiprocessing
    def scaled(n):
        return n * x
    if __name__ == "__main__":
        multiprocessing.set_start_method("fork")
        with multiprocessing.Pool(1) as pool:
            report(sum(pool.map(scaled, [1, 2])))
  scores: [3, 6]

a process that is not joined:
  script: |
    import multiprocessing, threading
    ending = multiprocessing.Event()
    multiprocessing.Process(target=lambda: (ending.wait(), print("saved", x))).start()
    threading.Thread(target=lambda: (threading.main_thread().join(), ending.set())).start()
  logs: ["saved 1\n", "saved 2\n"]
  process: leaves a thread running

asyncio:
  env: {PYTHONWARNINGS: ignore}
  script: |
    import asyncio
    async def score():
        return x
    loop = asyncio.get_event_loop()
    report(loop.run_until_complete(score()))
    loop.close()
  scores: [1, 2]

# --- Settings

settings of the process:
  script: |
    import locale, os, resource, time
    print(os.umask(0o077) == 0o077, resource.getrlimit(resource.RLIMIT_NOFILE)[0] == 99, time.tzname[0] == "JST")
    print(locale.setlocale(locale.LC_NUMERIC), os.environ.pop("GIVEN"), os.path.exists("train.py"))
    resource.setrlimit(resource.RLIMIT_NOFILE, (99, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    locale.setlocale(locale.LC_ALL, "C.UTF-8")
    os.environ["TZ"] = "JST-9"
    time.tzset()
    os.system("echo $GIVEN $LEFT")
    os.environ["LEFT"] = "behind"
    os.chdir("/")
  env: {GIVEN: given, TZ: UTC}
  logs: ["False False False\nC given True\n\n", "False False False\nC given True\n\n"]

a lower priority:
  script: |
    import os
    report(os.nice(0) - os.getpriority(os.PRIO_PROCESS, int(os.environ["RUNNER"])))
    os.nice(1)
  scores: [0, 0]
  process: changes the priority

settings of Python:
  script: |
    import csv, gc, socket, sys
    print(sys.getrecursionlimit(), gc.isenabled(), csv.field_size_limit(10), socket.getdefaulttimeout(), sys.getprofile())
    sys.setrecursionlimit(5000)
    gc.disable()
    socket.setdefaulttimeout(3)
    sys.setprofile(lambda *_: None)
  logs: ["1000 True 131072 None None\n", "1000 True 131072 None None\n"]

decimal's precision:
  installed: {money.py: "import decimal\ndecimal.getcontext().prec = 4\n"}
  script: |
    import decimal, money
    print(decimal.Decimal(1) / 3)
    decimal.getcontext().prec = 2
  logs: ["0.3333\n", "0.3333\n"]

NumPy's settings:
  installed: {lab.py: "import numpy\nnumpy.random.seed(0)\n"}
  script: |
    import lab, numpy
    print(numpy.geterr()["divide"], numpy.array([numpy.random.rand()]), hasattr(numpy, "float"))
    numpy.seterr(all="raise")
    numpy.set_printoptions(precision=2)
    numpy.float = float
  logs: ["warn [0.5488135] False\n", "warn [0.5488135] False\n"]

patched builtins, functions and classes:
  script: |
    import builtins, functools, json, math
    builtins.print = functools.partial(print, f"[{x}]")
    print(math.sqrt(4), hasattr(json.JSONEncoder, "patched"))
    math.sqrt = lambda n: 0
    json.JSONEncoder.patched = True
  logs: ["[1] 2.0 False\n", "[2] 2.0 False\n"]

a library's options, registry and current figure:
  installed:
    plots.py: |
      import collections, threading
      options, local = {"display": {"digits": 6}}, threading.local()
      class Figures:
          open = collections.OrderedDict()
      def plot(value):
          Figures.open.setdefault(1, []).append(value)
  script: |
    import plots
    plots.plot(x)
    print(plots.options, dict(plots.Figures.open), vars(plots.local))
    plots.options["display"]["digits"] = plots.local.digits = 2
  logs: ["{'display': {'digits': 6}} {1: [1]} {}\n", "{'display': {'digits': 6}} {1: [2]} {}\n"]

an object of compiled code in a library:
  installed: {backend.py: "session = None\n"}
  script: |
    import backend, yaml._yaml
    report(int(backend.session is None))
    backend.session = yaml._yaml.CParser("")
  scores: [1, 1]
  process: leaves a CParser in backend

# --- Modules

a module from a folder that depends on the parameters:
  modules: {nets/1/net.py: "SCORE = 10\n", nets/2/net.py: "SCORE = 20\n"}
  script: |
    import os, sys
    os.chdir(f"nets/{x}")
    sys.path.insert(0, ".")
    import net
    report(net.SCORE)
  scores: [10, 20]

a namespace package from such a folder:
  modules: {1/nets/net.py: "SCORE = 10\n", 2/nets/net.py: "SCORE = 20\n"}
  script: |
    import sys
    sys.path.append(str(x))
    from nets import net
    report(net.SCORE)
  scores: [10, 20]

a library from such a folder:
  modules: {1/site-packages/vendored.py: "SCORE = 10\n", 2/site-packages/vendored.py: "SCORE = 20\n"}
  script: |
    import sys
    sys.path.append(f"{x}/site-packages")
    import vendored
    report(vendored.SCORE)
  scores: [10, 20]
  process: from a folder that it has added to sys.path

a stub in sys.modules:
  installed: {wandb.py: "SCORE = 20\n"}
  script: |
    import sys, types
    if x == 1:
        sys.modules["wandb"] = types.SimpleNamespace(SCORE=10)
    import importlib
    report(importlib.import_module("wandb").SCORE)
  scores: [10, 20]

a backend that a variable chooses:
  installed: {layers.py: "import os\nBACKEND = int(os.environ['BACKEND'])\n"}
  script: |
    import os
    os.environ["BACKEND"] = str(x)
    import layers
    report(layers.BACKEND)
  scores: [1, 2]
  process: imports layers, which may depend on the trial's BACKEND

a variable that only some trials set:
  installed: {layers.py: "import os\nBACKEND = int(os.environ.get('BACKEND', 1))\n"}
  script: |
    import os
    if x == 2:
        os.environ["BACKEND"] = "2"
    import layers
    report(layers.BACKEND)
  scores: [1, 2]
  process: imports layers, which may depend on the trial's BACKEND

a library that reads the trial's variables:
  installed: {saver.py: "import os\nNUMBER = int(os.environ.get('NNI_TRIAL_SEQ_ID', 0))\n"}
  script: |
    import saver
    report(saver.NUMBER)
  scores: [1, 2]
  imports: importing saver reads NNI_TRIAL_SEQ_ID
  process: importing saver reads NNI_TRIAL_SEQ_ID

a library that sets a seed:
  installed: {lab.py: "import random\nrandom.seed(0)\n"}
  script: |
    import lab, random
    report(int(random.random() * 100))
  scores: [84, 84]

a late import that sets a seed:
  installed: {lab.py: "import random\nrandom.seed(0)\n"}
  script: |
    import importlib, random
    importlib.import_module("lab")
    report(int(random.random() * 100))
  scores: [84, 84]
  process: imports lab, which sets a seed

a late import that takes over a patch:
  installed: {clock.py: "from time import time\n"}
  script: |
    import time
    time.time = lambda x=x: x
    from clock import time as now
    report(now())
  scores: [1, 2]
  process: imports clock after it has changed time

a late import that registers itself, beside the trial's own changes:
  installed:
    zoo/__init__.py: "models, order = {}, []\n"
    zoo/extra.py: "import zoo\nzoo.models['extra'] = 0\nzoo.order.append('extra')\nsize = 1\n"
  script: |
    import zoo
    zoo.models[f"mine{x}"] = zoo.order.append(f"mine{x}")
    import zoo.extra
    print(sorted(zoo.models), sorted(zoo.order), zoo.extra.size)
    zoo.extra.size = 5
  logs: ["['extra', 'mine1'] ['extra', 'mine1'] 1\n", "['extra', 'mine2'] ['extra', 'mine2'] 1\n"]

a late import that takes over the trial's logger:
  installed: {chatty.py: "import logging\nlog = logging.getLogger('chatty')\n"}
  script: |
    import logging
    logging.getLogger("chatty").setLevel("ERROR" if x == 1 else "WARNING")
    import chatty
    chatty.log.warning("careful")
  logs: ["", "careful\n"]
  process: imports chatty after it has changed

# --- Caches

a cache beside globals that trials change:
  modules:
    data.py: |
      import functools, os
      best = {"score": 0}
      @functools.lru_cache(maxsize=None)
      def load(name):
          open(os.environ["SHARED"] + "/loads", "a").write(name)
          return [1, 2]
  script: |
    import data
    data.best["score"] += sum(data.load("a")) * x
    print(data.load("a") is data.load("a"), data.load.cache_info())
    report(data.best["score"])
  scores: [3, 6, 9]
  logs: ["True CacheInfo(hits=2, misses=1...", "True CacheInfo(hits=2, misses=1...", "True CacheInfo(hits=2, misses=1..."]
  loads: a

a cached value that trials change:
  modules:
    data.py: |
      import dataclasses, functools, os, pathlib
      ROOT = pathlib.Path(os.environ["SHARED"])
      @dataclasses.dataclass
      class Table:
          rows: list = dataclasses.field(default_factory=list)
      @functools.lru_cache
      def load():
          with (ROOT / "loads").open("a") as notes:
              notes.write("a")
          return Table([1, 2])
  script: |
    from data import Table, load
    assert isinstance(load(), Table)
    report(load().rows.pop())
  scores: [2, 2, 2]
  loads: a

a cached function that reads a setting:
  modules:
    config.py: "class Config:\n    size = 1\n"
    data.py: |
      import config, functools, os
      def rows():
          return [0] * config.Config.size
      @functools.lru_cache
      def load():
          open(os.environ["SHARED"] + "/loads", "a").write(str(len(rows())))
          return rows()
  script: |
    import config, data
    if x == 2:
        config.Config.size = 5
    report(len(data.load()))
  scores: [1, 5, 1]
  loads: "15"

a cached function that sets a global:
  modules:
    data.py: |
      import functools
      classes = 0
      @functools.lru_cache
      def load():
          global classes
          classes = 3
  script: |
    import data
    data.load()
    report(data.classes)
  scores: [3, 3]
  process: the cache of data.load lasts for one trial, since it changes a global

a cached function that sets up logging:
  modules:
    logs.py: |
      import functools, logging
      @functools.lru_cache
      def logger():
          logging.basicConfig(format="> %(message)s")
          return logging.getLogger()
  script: |
    import logs
    logs.logger().warning(x)
  logs: ["> 1\n", "> 2\n"]
  process: it changes something in

a cached function that reads a file or a variable which changes:
  modules:
    data.py: |
      import functools, os
      @functools.lru_cache
      def load(path):
          return len(open(path).read()) * int(os.environ["SCALE"])
  script: |
    import data, os
    os.environ["SCALE"] = "10" if x == 3 else "1"
    if x < 3:
        with open(os.environ["SHARED"] + "/rows", "w") as file:
            file.write("r" * x)
    report(data.load(os.environ["SHARED"] + "/rows"))
  scores: [1, 2, 20]

a cached function that shuffles:
  modules:
    data.py: |
      import functools, os, random
      @functools.lru_cache
      def load():
          open(os.environ["SHARED"] + "/loads", "a").write("a")
          return random.random()
  script: |
    import data, random
    random.seed(x == 3)
    report(int(data.load() * 10) * 10 + int(random.random() * 10))
  scores: [87, 87, 18]
  loads: aa
  process: it draws random numbers

a cached value that cannot be copied:
  modules: {data.py: "import functools\n@functools.lru_cache\ndef batches():\n    return (n for n in range(9))\n"}
  script: |
    import data
    report(next(data.batches()))
  scores: [0, 0]
  process: its value cannot be pickled

a library's slots, arrays and cached values are changed in place:
  installed:
    stateful.py: |
      import functools, numpy
      class Counter:
          __slots__ = ("count", "late")
      counter, weights = Counter(), numpy.ones(2)
      counter.count = 0
      @functools.lru_cache(maxsize=None)
      def config():
          return {"dropout": 0}
      @functools.lru_cache(maxsize=8)
      def layers():
          return []
  script: |
    import stateful
    assert not hasattr(stateful.counter, "late")
    stateful.counter.count += x
    stateful.counter.late = stateful.weights[0] = stateful.weights[0] * (x + 1)
    stateful.config()["dropout"] += x
    stateful.layers().append(x)
    report([stateful.counter.count, stateful.weights[0], stateful.config()["dropout"], stateful.layers()])
  scores: [[1, 2, 1, [1]], [2, 3, 2, [2]], [3, 4, 3, [3]]]
