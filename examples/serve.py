"""Serves a checkpoint for images over HTTP, with LitServe. It needs the extra `serve`.

python examples/serve.py RUN/model.ckpt [--host 127.0.0.1] [--port 8000]
curl --data-binary @scan.dcm http://127.0.0.1:8000/predict

A request's body is one image file, which stays in memory. Only the answer says anything about it.
"""

import argparse
import os
import signal
from typing import Annotated, Any

import litserve
from fastapi import Depends, HTTPException, Request

import medanno
from medanno.errors import InputError, require

MAX_BYTES = 2**29


async def body_of(request: Request) -> bytes:
    """Whatever its content type says. LitServe would expect JSON or a form."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the image file itself as the body, as with curl --data-binary @FILE.")
    return await request.body()


class ImageAPI(litserve.LitAPI):
    """From an image file to its concepts or its caption."""

    def __init__(self, checkpoint: str) -> None:
        super().__init__()
        self.checkpoint = checkpoint

    def setup(self, device: str) -> None:
        self.predictor = medanno.load(self.checkpoint)  # On a GPU, if there is one.
        system = self.predictor.system
        require(system.predicts and system.task != "forms", f"{self.checkpoint}: predicts nothing for an image.")

    def decode_request(self, request: Annotated[bytes, Depends(body_of)]) -> bytes:
        return request

    def predict(self, content: bytes) -> Any:
        try:
            return self.predictor.predict(content)[0]
        except InputError as error:  # LitServe logs other exceptions, and this one may quote the file.
            raise HTTPException(400, str(error)) from None

    def encode_response(self, output: Any) -> dict[str, Any]:
        """Without the neighbours, which are other patients' images. No answer is null, since empty means normal."""
        names = ["caption"] if self.predictor.system.task == "captions" else ["concepts", "probabilities"]
        answer = {name: None if output.is_withheld else getattr(output, name) for name in names}
        return answer | {"is_familiar": output.is_familiar}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument("--host", default="127.0.0.1", help="with 0.0.0.0, other machines can reach it")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    # LitServe stops its workers only at Ctrl-C. After a plain `kill` they would live on, and keep the port.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    # The page of the API would load scripts from the internet.
    server = litserve.LitServer(
        ImageAPI(args.checkpoint), devices=1, max_payload_size=MAX_BYTES, disable_openapi_url=True
    )
    server.run(args.host, args.port, generate_client_file=False, access_log=False)
