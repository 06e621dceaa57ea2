"""Run the command as ``python -m matchless``."""

from matchless.cli.main import main

if __name__ == "__main__":
    main()
