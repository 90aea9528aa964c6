from sparkctl.cli.main import main

main()
