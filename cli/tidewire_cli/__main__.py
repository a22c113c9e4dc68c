from tidewire_cli.main import app

if __name__ == "__main__":  # a child process that renders Markdown imports this module too
    app(prog_name="tidewire")
