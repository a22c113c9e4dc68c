from tidewire_cli.main import app

app(prog_name="tidewire")
