"""The Flower ServerApp."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedmedi_server.config import ServerConfig
from fedmedi_server.coordinator import coordinate

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    coordinate(ServerConfig.from_run_config(context.run_config), grid)
