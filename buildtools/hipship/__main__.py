from hipship.cli.main import main

main()
