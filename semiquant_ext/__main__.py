import sys

from semiquant_ext.cli import main

sys.exit(main())
