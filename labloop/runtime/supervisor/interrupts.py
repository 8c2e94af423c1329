"""What may interrupt a run: signals, the end of a Windows session, and the PC's sleep."""

import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager

# SIGBREAK is Windows's Ctrl+Break, and SIGHUP a closed terminal.
INTERRUPTS = ("SIGINT", "SIGTERM", "SIGBREAK", "SIGHUP")
WINDOW_CLASS = "labloop session"
# Windows ends processes from the highest level down. This is the lowest open to applications.
_LAST_TO_END = 0x100


@contextmanager
def deferred_interrupts(notice: Callable[[], None]) -> Iterator[None]:
    """Turn Ctrl+C into a call to `notice`, so that a repeated one cannot interrupt a shutdown."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for name in INTERRUPTS:
                number = getattr(signal, name, None)
                # `nohup` asks for a run that outlasts its terminal.
                if number is None or (name, signal.getsignal(number)) == ("SIGHUP", signal.SIG_IGN):
                    continue
                previous = signal.signal(number, lambda number, frame: notice())
                stack.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield


@contextmanager
def overheard_interrupts(notice: Callable[[], None]) -> Iterator[None]:
    """Call `notice` from a thread, since no handler runs while a driver blocks the main one."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = {getattr(signal, name, None) for name in INTERRUPTS}
    heard, told = socket.socketpair()
    told.setblocking(False)

    def listen() -> None:
        while number := heard.recv(1):
            if number[0] in numbers:
                notice()

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    previous = signal.set_wakeup_fd(told.fileno())
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        told.close()
        listener.join()
        heard.close()


@contextmanager
def deferred_session_end(notice: Callable[[], None], last: bool = False) -> Iterator[None]:
    """Turn Windows's logoff, shutdown and console close into a call to `notice`, from a thread.

    Windows ends the process once it is answered, so the answer waits for the end of the block.
    With `last`, the process is asked only after those that do not control the instrument.
    """
    if sys.platform != "win32":
        yield
        return
    import win32api
    import win32con
    import win32process

    over = threading.Event()

    def hold() -> None:
        notice()
        over.wait()

    def on_console_event(event: int) -> bool:
        if event in (win32con.CTRL_C_EVENT, win32con.CTRL_BREAK_EVENT):
            return False  # Python makes signals of these.
        hold()
        return True

    if last:
        win32process.SetProcessShutdownParameters(_LAST_TO_END, 0)
    with ExitStack() as stack:
        win32api.SetConsoleCtrlHandler(on_console_event, True)
        stack.callback(win32api.SetConsoleCtrlHandler, on_console_event, False)
        # Console handlers hear of neither logoff nor shutdown once user32.dll is loaded.
        stack.enter_context(_session_window(hold))
        stack.callback(over.set)
        yield


@contextmanager
def _session_window(on_end: Callable[[], None]) -> Iterator[None]:
    """Keep a hidden top-level window: a message-only one is not told that the session ends."""
    import win32con
    import win32gui

    def on_end_session(window: int, message: int, ending: int, reason: int) -> int:
        if ending:  # Otherwise another program has called it off.
            on_end()
        return 0

    def pump() -> None:
        try:
            kind = win32gui.WNDCLASS()
            kind.lpszClassName = f"{WINDOW_CLASS} {threading.get_ident()}"
            kind.lpfnWndProc = {
                win32con.WM_ENDSESSION: on_end_session,
                win32con.WM_DESTROY: lambda *message: win32gui.PostQuitMessage(0) or 0,
            }
            atom = win32gui.RegisterClass(kind)
            created.set_result(win32gui.CreateWindow(atom, WINDOW_CLASS, *[0] * 8, None))
        except Exception as error:
            created.set_exception(error)
            return
        if created.result():
            win32gui.PumpMessages()
        win32gui.UnregisterClass(atom, None)

    created: Future[int] = Future()
    thread = threading.Thread(target=pump, daemon=True)
    thread.start()
    window = created.result()  # 0 where there is no desktop, and so no session to end.
    try:
        yield
    finally:
        if window:
            win32gui.PostMessage(window, win32con.WM_CLOSE, 0, 0)
        thread.join()


@contextmanager
def stay_awake() -> Iterator[bool]:
    """Keep the PC from sleeping, and yield whether that worked."""
    from wakepy import keep

    with keep.running(on_fail="pass") as mode:
        yield bool(mode.active)
