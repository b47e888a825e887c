import os

from django.apps import AppConfig

from chaos import sabotage


class ChaosConfig(AppConfig):
    name = "chaos.project"
    label = "chaos"

    def ready(self) -> None:
        if guard := os.environ.get("CHAOS_WITHOUT"):
            sabotage.SWITCHES[guard]()
