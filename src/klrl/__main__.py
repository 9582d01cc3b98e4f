import sys

from klrl.cli.app import main

sys.exit(main())
