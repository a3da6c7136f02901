"""`python -m tuner`."""

from tuner import _refuse_namesakes

_refuse_namesakes()

from tuner.cli.app import main  # noqa: E402

main()
