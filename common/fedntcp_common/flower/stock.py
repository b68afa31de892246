"""The two halves of an ordinary Flower App, for an unmodified SuperLink and SuperNodes."""

from collections.abc import Callable, Mapping

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from fedntcp_common.flower.messages import ACTION, FlowerGrid, answer, client_app

Config = Mapping[str, object]


def stock_client_app(handle: Callable[[Config, bytes], bytes]) -> ClientApp:
    """`handle` gets the node's configuration. No exception's text gets to the SuperNode, which would send it on."""
    app = ClientApp()

    @app.query(ACTION)
    def _(message: Message, context: Context) -> Message:
        return answer(client_app(lambda payload: handle(context.node_config, payload)), message)

    return app


def stock_server_app(run: Callable[[FlowerGrid, Config], None]) -> ServerApp:
    """`run` gets the run's configuration."""
    app = ServerApp()
    app.main()(lambda grid, context: run(grid, context.run_config))
    return app
