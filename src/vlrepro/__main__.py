from vlrepro.cli.app import main

main()
