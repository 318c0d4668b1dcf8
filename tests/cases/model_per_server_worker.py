"""Each of gunicorn's workers builds the model for itself."""

import socket
import subprocess
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--workers=3", f"--bind=fd://{listener.fileno()}", *["--preload"] * ("--fixed" in sys.argv)]
        command = [sys.executable, "-B", "-m", "gunicorn", *options, f"{Path(__file__).stem}:application"]
        server = subprocess.Popen(command, cwd=Path(__file__).parent, pass_fds=[listener.fileno()])
        for _ in range(40):
            with socket.create_connection(listener.getsockname()) as client:
                client.sendall(b"GET / HTTP/1.0\r\n\r\n")
                client.recv(1000)
            time.sleep(0.1)
        server.terminate()
        server.wait()
else:
    import torch

    model = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048) for _ in range(16)]).requires_grad_(False)

    def application(request, respond):
        respond("200 OK", [])
        return [str(model(torch.ones(2048)).argmax().item()).encode()]
