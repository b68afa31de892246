from fedntcp_client.deployment.flower_app import app

__all__ = ["app"]
