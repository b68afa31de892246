from fedntcp_server.deployment.flower_app import app

__all__ = ["app"]
