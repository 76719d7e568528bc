"""The service's settings. Each is also an environment variable: `data_dir` is KMDR_DATA_DIR."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import ByteSize, DirectoryPath, Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from kmdr_service.backends.driver import has_exclusive_gpu
from kmdr_service.backends.protocol import Device

MIB = 2**20
GIB = 2**30

Port = Annotated[int, Field(ge=0, le=65_535)]
Count = Annotated[int, Field(ge=1)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KMDR_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True)

    host: str = Field(default="127.0.0.1", description="Address to listen on; beyond loopback it needs KMDR_API_KEY.")
    port: Port = Field(default=8000, description="Port to listen on; 0 picks a free one.")
    data_dir: Path = Field(default=Path("kmdr-data"), description="Where data sets, jobs and models are kept.")
    import_dir: DirectoryPath | None = Field(default=None, description="Folder that data may be imported from.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(default="info", description="Least level logged.")

    scheduler: str | None = Field(default=None, description="Address of a Dask scheduler; else a local cluster starts.")
    workers: Count | None = Field(default=None, description="Workers of the local cluster.")
    device: Literal["auto", "cpu", "cuda"] = Field(default="auto", description="Where to train and predict.")
    serving_device: Literal["auto", "cpu", "cuda"] | None = Field(
        default=None, description="Where the server itself predicts, if not on `device`."
    )
    dashboard_port: Port = Field(default=8787, description="Port of the local cluster's dashboard.")
    cluster_timeout: float = Field(default=300, gt=0, description="Seconds that a job waits for a missing cluster.")

    api_key: SecretStr | None = Field(default=None, description="The key that callers must send.")
    allow_unauthenticated: bool = Field(default=False, description="Listen beyond loopback even without a key.")
    allowed_hosts: Annotated[list[str], NoDecode] = Field(
        default=[], description="Further names that a server without a key answers to, separated by commas."
    )

    max_running_jobs: Count = Field(default=2, description="Jobs that run at once.")
    max_queued_jobs: Count = Field(default=1_000, description="Jobs that may wait.")
    max_upload_bytes: ByteSize = Field(default=ByteSize(32 * GIB), description="Size of an uploaded file.")
    max_unpacked_bytes: ByteSize = Field(default=ByteSize(128 * GIB), description="Size of a file once unpacked.")
    max_request_bytes: ByteSize = Field(default=ByteSize(256 * MIB), description="Size of a prediction request.")
    max_request_rows: Count = Field(default=2_000_000, description="Rows in a prediction request.")
    max_resident_bytes: ByteSize = Field(default=ByteSize(2 * GIB), description="Memory for models kept loaded.")

    @property
    def own_device(self) -> Device:
        """The server's. A GPU that takes only one process is left to the local cluster's worker."""
        is_taken = self.device != "cpu" and not self.scheduler and has_exclusive_gpu()
        return self.serving_device or ("cpu" if is_taken else self.device)

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split_at_commas(cls, given: str | list[str]) -> list[str]:
        return ",".join([given] if isinstance(given, str) else given).replace(",", " ").split()
