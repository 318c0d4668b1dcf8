"""One small program for each hazard of intercepting the allocator."""

import ctypes.util
import sys
from pathlib import Path

import pytest
from support import MEMWHY, MIB, TESTS, assert_explained, ledger, mib_of, problems, require_python

LIBRARY = """
    #include <errno.h>
    #include <pthread.h>
    #include <stdlib.h>
    #include <string.h>
    #define _GNU_SOURCE
    #include <sys/mman.h>
    #include <unistd.h>
    #define MIB (1 << 20)
    void *mremap(void *, size_t, size_t, int, ...);
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_key_t key;
    void *volatile last;

    void allocate_under_mutex(void) { pthread_mutex_lock(&mutex); free(last = malloc(MIB)); pthread_mutex_unlock(&mutex); }
    static void at_thread_exit(void *block) { free(block); free(last = malloc(MIB)); }
    static void *in_thread(void *block) { free(block); pthread_setspecific(key, malloc(MIB)); return malloc(MIB); }
    void hand_over(void) {
        pthread_t thread; void *block;
        if (!key) pthread_key_create(&key, at_thread_exit);
        pthread_create(&thread, 0, in_thread, malloc(MIB)); pthread_join(thread, &block); free(block);
    }
    int errno_after_allocating(void) { errno = 77; free(last = malloc(MIB)); return errno; }
    void carve(void) {
        char *start = memset(mmap(0, 64 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 64 * MIB);
        munmap(start + 8 * MIB, 40 * MIB);
        memset(mremap(start + 48 * MIB, 16 * MIB, 32 * MIB, 1), 1, 32 * MIB);
    }
    void leak(void) { last = memset(malloc(2 * MIB), 1, 2 * MIB); }
"""


@pytest.fixture
def library(work):
    assert work.call("cc", "-shared", "-fPIC", work.write(LIBRARY, "hazards.c"), "-o", "libhazards.so").returncode == 0


@pytest.mark.usefixtures("library")
def test_a_hook_never_waits_for_the_gil(work):
    """One thread allocates under a mutex without the GIL; the other holds the GIL and wants the mutex."""
    source = """
        import ctypes, threading
        def spin(library):
            for _ in range(20_000):
                library.allocate_under_mutex()
        threads = [threading.Thread(target=spin, args=(load("./libhazards.so"),)) for load in (ctypes.CDLL, ctypes.PyDLL)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        print("done")
    """
    assert work.assert_unchanged(source, timeout=60).stdout == "done\n"


@pytest.mark.usefixtures("library")
def test_frees_across_threads_and_in_their_destructors_are_seen(work):
    source = """
        import ctypes, time
        library = ctypes.CDLL("./libhazards.so")
        for _ in range(300):
            library.hand_over()
            time.sleep(0.004)
        print(library.errno_after_allocating())
    """
    assert work.assert_unchanged(source).stdout == "77\n"
    assert work.report()["findings"] == []


@pytest.mark.usefixtures("library")
def test_partly_unmapped_and_moved_mappings_are_followed(work):
    last = ledger(work.diagnose("import ctypes; ctypes.CDLL('./libhazards.so').carve()"))
    assert mib_of(last, "native-heap", "libhazards.so") == 40
    assert_explained(last)


@pytest.mark.usefixtures("library")
def test_a_library_is_patched_each_time_that_it_is_loaded(work):
    source = """
        import _ctypes, ctypes, time
        for _ in range(60):
            library = ctypes.CDLL("./libhazards.so")
            library.leak()
            _ctypes.dlclose(library._handle)
            time.sleep(0.03)
    """
    (finding,) = problems(work.diagnose(source))
    assert (finding["cause"], finding["bytes"] / MIB) == ("native-leak", pytest.approx(120, abs=3))


def test_an_extensions_type_may_have_the_name_of_a_built_in(work, python):
    """Cython's generators are called `generator`, and are laid out differently."""
    source = """
        import ctypes, time
        class Slot(ctypes.Structure):
            _fields_ = [("slot", ctypes.c_int), ("function", ctypes.c_void_p)]
        class Spec(ctypes.Structure):
            _fields_ = [("name", ctypes.c_char_p), ("sizes", ctypes.c_int * 3), ("slots", ctypes.POINTER(Slot))]
        ctypes.pythonapi.PyType_FromSpec.restype = ctypes.py_object
        IMMUTABLE, SUBCLASSABLE = 1 << 8, 1 << 10
        spec = Spec(b"generator", (400, 0, IMMUTABLE | SUBCLASSABLE), (Slot * 1)())
        impostor = type("Tracked", (ctypes.pythonapi.PyType_FromSpec(ctypes.byref(spec)),), {})()
        ctypes.memset(id(impostor) + 16, 0x10, 384)
        time.sleep(0.5)
        print("done")
    """
    assert work.assert_unchanged(source, python=python).stdout == "done\n"


OPERATORS = """
    #include <cstdlib>
    #include <cstring>
    #include <new>
    struct Block { char bytes[2 << 20]; };
    Block *volatile last;
    static int calls;
    #ifdef REPLACE
    void *operator new(size_t size) { calls++; return (char *) malloc(size + 16) + 16; }
    void operator delete(void *block) noexcept { calls++; free((char *) block - 16); }
    #endif
    extern "C" int churn_and_leak() {
        delete (last = new Block);
        memset(last = new Block, 1, sizeof(Block));
        return calls;
    }
    extern "C" int ask_too_much() {
        std::set_new_handler([] { calls = 100; std::set_new_handler(nullptr); });
        try { last = (Block *) operator new(size_t(1) << 60); } catch (std::bad_alloc &) { return calls; }
        return -1;
    }
"""


@pytest.mark.parametrize(("flag", "ask", "printed"), [("-DPLAIN", True, "0 100"), ("-DREPLACE", False, "180 False")])
def test_new_and_delete_work_as_before_and_are_seen(work, flag, ask, printed):
    """Where only the plain operators are replaced, libstdc++'s sized `delete` has to reach the replacement."""
    built = work.call("c++", "-shared", "-fPIC", flag, work.write(OPERATORS, "operators.cc"), "-o", "liboperators.so")
    assert built.returncode == 0, built.stderr
    source = f"""
        import ctypes, time
        library = ctypes.CDLL("./liboperators.so")
        refusal = {ask} and library.ask_too_much()
        before = refusal or 0
        for _ in range(60):
            calls = library.churn_and_leak() - before
            time.sleep(0.03)
        print(calls, refusal)
    """
    assert work.assert_unchanged(source, walk_every=1).stdout.strip() == printed
    (leak,) = (each for each in problems(work.report()) if each["cause"] == "native-leak")
    assert leak["bytes"] / MIB == pytest.approx(120, abs=6)


def test_a_threaded_program_can_fork_and_exec(work, python):
    source = """
        import os, sys, threading, warnings
        warnings.simplefilter("ignore")
        def churn():
            while True:
                bytearray(200_000)
        def fork():
            for _ in range(15):
                pid = os.fork()
                if pid == 0:
                    os._exit(len(bytearray(200_007)) % 100)
                assert os.waitpid(pid, 0)[1] >> 8 == 7
        threading.Thread(target=churn, daemon=True).start()
        other = threading.Thread(target=fork)
        other.start(), fork(), other.join()
        os.execv(sys.executable, [sys.executable, "-c", "print('replaced')"])
    """
    assert work.assert_unchanged(source, python=python, timeout=60).stdout == "replaced\n"


def test_a_program_that_closes_every_descriptor_keeps_its_files_to_itself(work):
    source = """
        import os, time
        os.closerange(3, 1000)
        files = [open(f"own{number}", "w+b") for number in range(5)]
        time.sleep(1)
        print([file.read() for file in files])
    """
    assert work.assert_unchanged(source, walk_every=0.3).stdout == "[b'', b'', b'', b'', b'']\n"


def test_a_python_that_is_not_position_independent_works(work):
    """Such an executable exports stubs for the functions whose addresses it takes, `malloc` among them."""
    system = Path("/usr/bin/python3")
    if not system.exists() or system.read_bytes()[16] != 2 or work.call(system, "-c", "anext").returncode:
        pytest.skip("the system has no such Python of 3.10 or later")
    source = "import time\nkept = []\nfor _ in range(60): kept.append((b'1' * (2 << 20), time.sleep(0.03)))"
    assert [each["cause"] for each in problems(work.diagnose(source, "--python", system))] == ["growing-holder"]


def test_a_run_within_a_run_records_on_its_own(work):
    script = work.write("import sys; data = b'1' * (32 << 20); print(sys.path)")
    nested = work.run("--", MEMWHY, "run", "-q", "-o", "inner.memwhy", script)
    assert nested.stdout == work.call(sys.executable, script).stdout
    assert work.report("inner.memwhy")["processes"][0]["examined"]


@pytest.mark.parametrize("allocator", ["jemalloc", pytest.param("tcmalloc_minimal", marks=pytest.mark.slow)])
def test_the_ledger_holds_under_a_preloaded_allocator(work, allocator):
    preload = ctypes.util.find_library(allocator) or pytest.skip(f"{allocator} is not installed")
    assert work.run(TESTS / "cases/ledger_mix.py", env={"LD_PRELOAD": preload}).returncode == 0
    report = work.report()
    last = ledger(report)
    assert_explained(last)
    assert problems(report) == []
    for kind, low, high in [("tensors", 250, 270), ("arrays", 186, 205), ("native-heap", 40, 220)]:
        assert low <= mib_of(last, kind) <= high, kind


FORK_HANDLER = """
    #include <pthread.h>
    #include <semaphore.h>
    #include <stdlib.h>
    static sem_t asked, answered;
    static void *help(void *block) {
        for (;; sem_post(&answered)) { sem_wait(&asked); free(block); block = malloc(1 << 20); }
    }
    static void before_fork(void) { sem_post(&asked); sem_wait(&answered); }
    __attribute__((constructor)) static void start(void) {
        pthread_t helper;
        pthread_create(&helper, NULL, help, NULL);
        pthread_atfork(before_fork, NULL, NULL);
    }
"""


def test_a_fork_handler_from_before_a_late_start_may_wait_for_a_thread_that_allocates(work):
    assert work.call("cc", "-shared", "-fPIC", work.write(FORK_HANDLER, "a.c"), "-o", "a.so").returncode == 0
    source = """
        import ctypes, os
        ctypes.CDLL("./a.so")
        import memwhy
        for _ in range(2):
            os.fork() or os._exit(memwhy.sizeof([b"1" * (3 << 20)])["host"] >> 20)
            print(os.wait()[1] >> 8, flush=True)
    """
    assert work.call("python", work.write(source), timeout=60).stdout == "3\n3\n"


# The loader calls `choose` as it relocates, when it has listed the library and has no slot yet for its thread's variable.
SLOW_TO_LOAD = """
    static __thread int calls;
    static int count(void) { return ++calls; }
    static void *choose(void) {
        long call = 35, nanosleep[2] = {0, 30000000};
        __asm__ volatile("syscall" : "+a"(call) : "D"(nanosleep), "S"(0) : "rcx", "r11", "memory");
        return count;
    }
    static int chosen(void) __attribute__((ifunc("choose")));
    int call(void) { return chosen(); }
"""


@pytest.mark.parametrize("libraries_between_forks", [1, 2, 3])
def test_a_library_that_is_still_being_loaded_is_left_alone(work, libraries_between_forks):
    assert work.call("cc", "-shared", "-fPIC", work.write(SLOW_TO_LOAD, "a.c"), "-o", "a.so").returncode == 0
    # glibc makes the slots 62 at a time. A fork gives the probe a new thread, with room for the next few.
    source = f"""
        import ctypes, os, shutil
        for number in range(140):
            if number % {libraries_between_forks} == 0:
                os.waitpid(os.fork() or os._exit(0), 0)
            ctypes.CDLL(shutil.copy("a.so", f"./{{number}}.so"))
    """
    assert work.run(work.write(source)).returncode == 0
    work.assert_walked()


def test_libraries_are_still_hooked_after_one_is_loaded_into_a_namespace_of_its_own(work):
    source = """
        import ctypes, os, time
        NEW_NAMESPACE = ctypes.c_long(-1)
        assert ctypes.CDLL(None).dlmopen(NEW_NAMESPACE, b"libm.so.6", os.RTLD_NOW)
        import numpy
        kept = []
        for _ in range(60):
            kept.append(numpy.ones(2 << 20, dtype="uint8"))
            time.sleep(0.02)
    """
    (finding,) = problems(work.diagnose(source))
    assert (finding["holder"], finding["allocated_at"]["line"]) == ("kept[*]", 7)


@pytest.mark.parametrize("allocator", ["malloc", "mimalloc"])
def test_another_allocator_for_pythons_objects_leaves_tracking_on(work, allocator):
    source = "import time; kept = [bytearray(b'1') * (2 << 20) for _ in range(60) if not time.sleep(0.02)]"
    report = work.diagnose(source, "--python", require_python("3.14"), env={"PYTHONMALLOC": allocator})
    assert not any("could not see" in caveat for caveat in report["caveats"])
    assert "kept" in work.memwhy("why", "run.memwhy").stdout
